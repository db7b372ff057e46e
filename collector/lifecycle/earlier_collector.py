"""What an earlier collector of the same job has left on disk. A collector that dies is started again."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from flightrec import storage
from flightrec.collector.lifecycle.open_incident import OpenIncident
from flightrec.evidence.records import Fault, Process, ProcessId
from flightrec.runtime import Job


class _FaultKey(NamedTuple):
    process: ProcessId
    how: str


class FiledFaults:
    """The faults of the job's latest incident. An agent that has not heard of their filing reports them again."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._keys: set[_FaultKey] | None = None

    def __contains__(self, fault: Fault) -> bool:
        # Most jobs never have a fault, so the incident is read only at the first.
        if self._keys is None:
            self._keys = self._read_keys()
        return _FaultKey(fault.id, fault.how) in self._keys

    def _read_keys(self) -> set[_FaultKey]:
        # Whatever is wrong with that incident, the collector must go on.
        with contextlib.suppress(Exception):
            folder = _find_latest_incident(self._job)
            if folder is not None:
                faults = storage.load(folder).latest().faults
                return {_FaultKey(fault.id, fault.how) for fault in faults}
        return set()


def find_open_incident(job: Job, ranks: Mapping[int, Process], now: float) -> OpenIncident | None:
    """Returns the job's latest incident, if it is about these very processes and they have not got over it."""
    try:
        folder = _find_latest_incident(job)
        if folder is None:
            return None
        incident = OpenIncident.load(job, folder, now)
    except Exception:
        # Whatever is wrong with that incident, the collector must go on.
        return None

    verdict = incident.verdict
    if verdict.state == "resolved" or verdict.kind in ("healthy", "unknown"):
        return None
    if not incident.baseline.shares_a_process_with(ranks):
        return None
    return incident


def _find_latest_incident(job: Job) -> Path | None:
    folders = storage.numbered_folders(job.folder, "incident")
    if not folders:
        return None
    return folders[-1]
