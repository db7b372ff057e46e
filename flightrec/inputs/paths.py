"""Reads whatever is at the given paths: incidents, logs or dumps."""

from collections.abc import Sequence
from pathlib import Path

from flightrec.evidence.errors import InputError
from flightrec.inputs.progress_bar import show_progress
from flightrec.inputs.stored import LoadedEvidence, load_pieces, merge_pieces
from flightrec.readers import MOST_FILES, STANDARD_INPUT, files_under, read_files
from flightrec.runtime import printable, say

_MOST_WARNINGS = 20


def load_evidence(paths: Sequence[Path]) -> LoadedEvidence:
    """Returns the evidence at the paths, and warns of each one that is left out."""
    try:
        pieces_by_path = {path: _stored_pieces(path) for path in _existing(paths)}
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}.") from None
    if not any(pieces_by_path.values()):
        return _read_other_files(list(pieces_by_path))

    # An incident has all that other files could say.
    all_pieces = []
    for path, pieces in pieces_by_path.items():
        all_pieces += pieces
        if not pieces:
            _warn(f"{path} is no incident, and is left out. Give it by itself.")
    return merge_pieces(all_pieces)


def _existing(paths: Sequence[Path]) -> list[Path]:
    existing = []
    missing = []
    for path in paths:
        if path == STANDARD_INPUT or path.exists():
            existing.append(path)
        else:
            missing.append(path)
    if missing and not existing:
        raise InputError(f"{missing[0]} does not exist. Give an incident, a job's log, or a folder of dumps.")
    for path in missing:
        _warn(f"skipped: {path} does not exist.")
    return existing


def _stored_pieces(path: Path) -> list[LoadedEvidence]:
    return [] if path == STANDARD_INPUT else load_pieces(path)


def _read_other_files(paths: Sequence[Path]) -> LoadedEvidence:
    files = _list_files(paths)
    with show_progress(sum(map(_size_of, files))) as on_read:
        reading = read_files(files, on_read)
    if reading.capture is None:
        raise InputError(_explain_refusal(paths, reading.skipped))

    for reason in reading.skipped[:_MOST_WARNINGS]:
        _warn(f"{reason}.")
    untold = len(reading.skipped) - _MOST_WARNINGS
    if untold > 0:
        _warn(f"{untold} more files were skipped.")
    return LoadedEvidence(folder=None, state="confirmed", capture=reading.capture)


def _list_files(paths: Sequence[Path]) -> list[Path]:
    """Returns each file once. It stops just past the limit, so that a huge tree is refused quickly."""
    files: dict[Path, None] = {}
    for path in paths:
        for file in files_under(path):
            files[file] = None
            if len(files) > MOST_FILES:
                return list(files)
    return list(files)


def _explain_refusal(paths: Sequence[Path], skipped: list[str]) -> str:
    if not skipped:
        return f"{paths[0]} is no incident, and holds no files."
    first, *others = skipped
    if others:
        return f"{first}, and {len(others)} more files are of no use either."
    return f"{first}."


def _size_of(file: Path) -> int:
    try:
        return file.stat().st_size
    except OSError:
        return 0


def _warn(message: str) -> None:
    say(printable(f"warning: {message}"))
