"""Finding stored incidents, and merging what nodes saved apart."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from flightrec import storage
from flightrec.analysis import complements, is_partial, merged
from flightrec.evidence.errors import InputError
from flightrec.evidence.masking import masked
from flightrec.evidence.records import Capture
from flightrec.evidence.verdict import State
from flightrec.runtime import printable, say
from flightrec.transport import NAME, STANDBY

# The nodes' pieces of one fault are written close together, by the clock of the file system that holds them.
_SAME_FAULT_S = 1800


@dataclass(frozen=True)
class LoadedEvidence:
    folder: Path | None
    state: State
    capture: Capture

    @classmethod
    def load(cls, folder: Path) -> "LoadedEvidence":
        incident = storage.load(folder)
        # An earlier release stored the job's text as it was.
        return cls(folder.resolve(), incident.state, masked(incident.latest()))


def merge(pieces: list[LoadedEvidence]) -> LoadedEvidence:
    first, *rest = {piece.folder: piece for piece in pieces}.values()
    capture = first.capture
    for piece in rest:
        if not complements(capture, piece.capture):
            raise InputError(
                f"these are {len(rest) + 1} incidents, each with a verdict of its own. Give one at a time."
            )
        capture = merged(capture, piece.capture)
    if rest:
        names = ", ".join(piece.folder.name for piece in (first, *rest[:7]) if piece.folder)
        say(printable(f"merged {len(rest) + 1} nodes' evidence: {names}."))
    return LoadedEvidence(None if rest else first.folder, first.state, capture)


def pieces_at(path: Path) -> list[LoadedEvidence]:
    """The incident that a path is or is a file of. For a folder of them, the latest, and what completes it."""
    folder = path if path.is_dir() else path.parent
    if storage.is_one(folder) and (path.is_dir() or storage.is_its_file(path)):
        return [LoadedEvidence.load(folder)]
    jobs = {job: found for job in (path, *path.glob("*/")) if job.is_dir() and (found := _stored_in(job))}
    if not jobs:
        return []
    stored = max(jobs.values(), key=lambda found: (_written_at(found[0]), found[0]))
    pieces = list(_of_one_fault(stored))
    if (count := sum(map(len, jobs.values()))) > len(pieces):
        say(printable(f"{path} holds {count} incidents; this is the latest, {pieces[0].folder}."))
    return pieces


def _stored_in(job: Path) -> list[Path]:
    """Latest first. A standby, or evidence that was never analysed, is what a job that was killed outright left."""
    incidents, parts = (storage.numbered(job, kind)[::-1] for kind in ("incident", "part"))
    unanalysed = [manifest.parent for manifest in job.glob(f"{storage.UNANALYSED}*/{storage.MANIFEST}")]
    others = sorted([*parts, *unanalysed, *job.glob(f"{NAME}/{STANDBY}")], key=_written_at, reverse=True)
    newer = [other for other in others if not incidents or _written_at(other) > _written_at(incidents[0])]
    return newer + incidents + others[len(newer) :]


def _of_one_fault(stored: list[Path]) -> Iterator[LoadedEvidence]:
    first = LoadedEvidence.load(stored[0])
    near = (folder for folder in stored[1:] if abs(_written_at(folder) - _written_at(stored[0])) < _SAME_FAULT_S)
    pieces, capture = [first], first.capture
    for folder in near if first.state != "resolved" else ():
        if not is_partial(capture):
            break
        with contextlib.suppress(InputError):
            piece = LoadedEvidence.load(folder)
            if piece.state != "resolved" and complements(capture, piece.capture):
                pieces.append(piece)
                capture = merged(capture, piece.capture)
            elif len(pieces) == 1 and stored[0].name.startswith("part") and _covers(piece.capture, capture):
                pieces, capture = [piece], piece.capture  # The collector had that node's evidence after all.
    return iter(pieces)


def _covers(whole: Capture, part: Capture) -> bool:
    ranks = {process.id for process in part.processes if process.rank is not None}
    return bool(whole.faults or not part.faults) and ranks <= {process.id for process in whole.processes}


def _written_at(folder: Path) -> float:
    with contextlib.suppress(OSError):
        return max((file.stat().st_mtime for file in folder.glob("evidence-*.json")), default=0.0)
    return 0.0
