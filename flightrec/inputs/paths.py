"""Reads whatever is at the given paths: incidents, logs or dumps."""

import contextlib
import itertools
from collections.abc import Sequence
from pathlib import Path

from flightrec.evidence.errors import InputError
from flightrec.inputs.progress_bar import progress
from flightrec.inputs.stored import LoadedEvidence, merge, pieces_at
from flightrec.readers import MOST_FILES, STANDARD_INPUT, Reading, files_under
from flightrec.runtime import printable, say

_MOST_WARNINGS = 20


def evidence_at(paths: Sequence[Path]) -> LoadedEvidence:
    """An incident has all that other files could say, so where there is one, they are left out."""
    try:
        stored = {path: [] if path == STANDARD_INPUT else pieces_at(path) for path in paths if _is_there(path, paths)}
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}.") from None
    if not any(stored.values()):
        return _read(list(stored))
    for path in (path for path, pieces in stored.items() if not pieces):
        say(printable(f"warning: {path} is no incident, and is left out. Give it by itself."))
    return merge([piece for pieces in stored.values() for piece in pieces])


def _is_there(path: Path, paths: Sequence[Path]) -> bool:
    if path == STANDARD_INPUT or path.exists():
        return True
    if not any(other == STANDARD_INPUT or other.exists() for other in paths):
        raise InputError(f"{path} does not exist. Give an incident, a job's log, or a folder of dumps.")
    say(printable(f"warning: skipped: {path} does not exist."))
    return False


def _read(paths: Sequence[Path]) -> LoadedEvidence:
    files = list(dict.fromkeys(itertools.islice((file for p in paths for file in files_under(p)), MOST_FILES + 1)))
    with progress(sum(map(_size_of, files))) as advance:
        reading = Reading(advance)
        capture = reading.of(files)
    skipped = reading.skipped
    if capture is None:
        more = f", and {len(skipped) - 1} more files are of no use either" if len(skipped) > 1 else ""
        raise InputError(f"{skipped[0]}{more}." if skipped else f"{paths[0]} is no incident, and holds no files.")
    for reason in skipped[:_MOST_WARNINGS]:
        say(printable(f"warning: {reason}."))
    if len(skipped) > _MOST_WARNINGS:
        say(f"warning: {len(skipped) - _MOST_WARNINGS} more files were skipped.")
    return LoadedEvidence(None, "confirmed", capture)


def _size_of(file: Path) -> int:
    with contextlib.suppress(OSError):
        return file.stat().st_size
    return 0
