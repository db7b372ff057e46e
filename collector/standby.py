"""The latest sample of a stall, in case the job is ended before its timeout.

Slurm kills every process 40 ms after a batch script has died of its SIGTERM. So where the job has a board, the
incident is written there beforehand, and all that is left to do is to rename it.

Where nodes are missing, the sample is saved as a part, since theirs may show that they wait for a rank here.
"""

import contextlib
import shutil
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from flightrec import storage
from flightrec.collector.case import Case
from flightrec.evidence.errors import InputError
from flightrec.evidence.records import Capture, Process
from flightrec.runtime import Job
from flightrec.transport import STANDBY, Rendezvous


class Standby:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._path = Rendezvous(job.folder).path / STANDBY
        self._case: Case | None = None
        self._on_disk = False
        self._part: Path | None = None

    @property
    def holds_somebody_up(self) -> bool:
        return self._case is not None and self._case.holds_somebody_up

    def keep(self, sample: Capture, now: float, *, on_disk: bool) -> None:
        self.clear()
        self._case = Case(self._job, replace(sample, trigger="stop"), "confirmed", now) if sample.stalled_s else None
        if on_disk and self._case is not None and self._is_stuck(self._case):
            with contextlib.suppress(OSError):
                Rendezvous(self._job.folder).rescue_standby()
                self._case.draft(self._path.parent).rename(self._path)
                self._on_disk = True
        if self._case is not None and sample.missing:
            with contextlib.suppress(OSError):
                draft = Case(self._job, sample, "confirmed", now).draft(self._job.folder)
                self._part = storage.publish(draft, self._job.folder, "part")

    def drop_if_about(self, ranks: Mapping[int, Process]) -> None:
        """One that a collector before this one left about these very ranks is out of date. A dead job's stays."""
        if not self._job.announced:
            return
        with contextlib.suppress(OSError, InputError):
            stored = {process.id for process in storage.load(self._path).latest().processes}
            if not stored.isdisjoint(process.id for process in ranks.values()):
                shutil.rmtree(self._path)

    def follow(self, ranks: Mapping[int, Process]) -> None:
        """The job has moved. Waiters that lose a dying peer move too, and that is not the stall's end."""
        case, dying = self._case, any(rank.state == "exited" for rank in ranks.values())
        if case is not None and (not dying or case.is_past(ranks) or case.have_called(ranks)):
            self.clear()

    def take(self, signal: str, stalled_s: float, now: float) -> Case | None:
        """The incident, saved, if the job was stuck."""
        case = self._case
        if case is None or not self._is_stuck(case):
            return None
        capture = replace(case.capture, stop_signal=signal, stalled_s=max(case.capture.stalled_s, stalled_s))
        if self._on_disk and case.publish(self._path):
            case.add(capture, hurry=True)
        else:
            case = Case(self._job, capture, "confirmed", now)
            case.save(hurry=True)
        self.clear()
        return case

    def clear(self) -> None:
        self._case = None
        self.clear_disk()

    def end(self, *, failed: bool) -> None:
        self._part = None if failed else self._part
        self.clear()

    def clear_disk(self) -> None:
        if self._part is not None:
            shutil.rmtree(self._part, ignore_errors=True)
            self._part = None
        if self._on_disk:
            self._on_disk = False
            shutil.rmtree(self._path, ignore_errors=True)

    @staticmethod
    def _is_stuck(case: Case) -> bool:
        return case.holds_somebody_up and case.verdict.cause != "busy"
