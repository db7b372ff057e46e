"""Saves and removes the incidents that hold only this node's part of the evidence."""

import contextlib
import shutil
from pathlib import Path
from typing import NamedTuple

from flightrec import storage
from flightrec.agent.deadline import Deadline
from flightrec.analysis import analyze
from flightrec.evidence.verdict import Verdict
from flightrec.reports import report_files
from flightrec.runtime import Job, printable, say

_FILE_SYSTEM_DEADLINE_S = 3.0


class SavedPart(NamedTuple):
    verdict: Verdict
    folder: Path | None  # None if it could not be saved.


class PartialIncidents:
    def __init__(self, job: Job) -> None:
        self._job = job
        # Whatever has cut the node off may have taken its file system too.
        self._deadline = Deadline(_FILE_SYSTEM_DEADLINE_S)

    def analyze_and_save(self, incident: storage.Incident) -> SavedPart:
        """Returns the incident's verdict, whether or not it can be saved."""
        try:
            return self._deadline.call(lambda: self._save(incident))
        except OSError as error:
            reason = error.strerror or error
            say(printable(f"warning: cannot save this node's evidence in {self._job.out_folder}: {reason}."))
            return SavedPart(analyze(incident.latest(), incident.state), folder=None)

    def remove(self, folder: Path) -> None:
        with contextlib.suppress(TimeoutError):
            self._deadline.call(lambda: shutil.rmtree(folder, ignore_errors=True))

    def _save(self, incident: storage.Incident) -> SavedPart:
        capture = incident.latest()
        with storage.saved_first(self._job.folder, incident):
            verdict = analyze(capture, incident.state)
            reports = report_files(self._job.name, verdict, capture)
            folder = storage.create(self._job.folder, incident, verdict, reports, "part")
        return SavedPart(verdict, folder)
