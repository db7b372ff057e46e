"""Checks the paths of --html and --trace before any work is done, and before any input could be written over."""

from collections.abc import Iterable
from pathlib import Path

from flightrec import storage
from flightrec.evidence.errors import InputError

# flightrec's own pages and traces begin with these.
_REPORT_BEGINNINGS = (b"<!doctype html>", b'{"traceEvents"')
_BEGINNING_BYTES = 64


def check_output_paths(html: Path | None, trace: Path | None, inputs: Iterable[Path] = ()) -> None:
    """Raises InputError if an output cannot be written, or if writing it would destroy evidence."""
    resolved_inputs = {path.resolve() for path in inputs}
    if html and trace and html.resolve() == trace.resolve():
        raise InputError("--html and --trace name one file.")
    for path in (html, trace):
        if path is not None:
            _check_output_path(path, resolved_inputs)


def _check_output_path(path: Path, inputs: set[Path]) -> None:
    if _would_replace_evidence(path, inputs):
        raise InputError(f"{path} is an input, and would be written over. Choose another name.")
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder.")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: its folder does not exist.")


def _would_replace_evidence(path: Path, inputs: set[Path]) -> bool:
    resolved = path.resolve()
    if resolved in inputs:
        return True
    is_in_input_folder = not inputs.isdisjoint(resolved.parents)
    if not is_in_input_folder and not _belongs_to_incident(path):
        return False
    # An earlier report may be replaced, so that the same command can be run again.
    return path.is_file() and not _is_report(path)


def _belongs_to_incident(path: Path) -> bool:
    return storage.is_incident_file(path) and storage.is_incident_folder(path.resolve().parent)


def _is_report(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            beginning = file.read(_BEGINNING_BYTES)
    except OSError:
        return False
    return beginning.lstrip().startswith(_REPORT_BEGINNINGS)
