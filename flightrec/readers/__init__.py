"""Turns other tools' files into evidence."""

from flightrec.readers.files import STANDARD_INPUT, Reading, files_under, read_files
from flightrec.readers.flight_recorder import Dump
from flightrec.readers.limits import LARGEST_DUMP_BYTES, MOST_FILES, Unreadable
from flightrec.readers.nccl_ras import Poll, compared, polls_in

__all__ = [
    "LARGEST_DUMP_BYTES",
    "MOST_FILES",
    "STANDARD_INPUT",
    "Dump",
    "Poll",
    "Reading",
    "Unreadable",
    "compared",
    "files_under",
    "polls_in",
    "read_files",
]
