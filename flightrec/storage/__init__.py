"""Incident folders: writing them, reading them back, and bounding their size."""

from flightrec.storage.file_format import MANIFEST, PAGE, REPORT, is_its_file
from flightrec.storage.folder_names import UNANALYSED, demote, is_one, numbered, publish
from flightrec.storage.incident import Incident, Part
from flightrec.storage.reading import load, report_in
from flightrec.storage.retention import Retention, size_of
from flightrec.storage.writing import add_evidence, create, draft, saved_first, update

__all__ = [
    "MANIFEST",
    "PAGE",
    "REPORT",
    "UNANALYSED",
    "Incident",
    "Part",
    "Retention",
    "add_evidence",
    "create",
    "demote",
    "draft",
    "is_its_file",
    "is_one",
    "load",
    "numbered",
    "publish",
    "report_in",
    "saved_first",
    "size_of",
    "update",
]
