"""A verdict on standard output, and the files that were asked for."""

import argparse
import contextlib
import os
import sys
from pathlib import Path

from flightrec.analysis import analyze
from flightrec.evidence.errors import InputError
from flightrec.evidence.verdict import Verdict, to_json
from flightrec.inputs import LoadedEvidence
from flightrec.reports import html, markdown, redacted, show, summary, trace
from flightrec.storage import is_its_file, is_one, report_in


def refuse_unwritable(options: argparse.Namespace) -> None:
    """Before the work, and before any input could be written over."""
    inputs = {path.resolve() for path in getattr(options, "paths", ())}
    if options.html and options.trace and options.html.resolve() == options.trace.resolve():
        raise InputError("--html and --trace name one file.")
    for path in filter(None, (options.html, options.trace)):
        among = not inputs.isdisjoint(path.resolve().parents) or (is_its_file(path) and is_one(path.resolve().parent))
        if path.resolve() in inputs or (among and path.is_file() and not _is_a_report(path)):
            raise InputError(f"{path} is an input, and would be written over. Choose another name.")
        if path.is_dir() or not path.parent.is_dir():
            raise InputError(
                f"cannot write {path}: {'it is a folder' if path.is_dir() else 'its folder does not exist'}."
            )


def _is_a_report(path: Path) -> bool:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(64).lstrip().startswith((b"<!doctype html>", b'{"traceEvents"'))
    return False


def present(evidence: LoadedEvidence, options: argparse.Namespace) -> None:
    capture = redacted(evidence.capture) if options.redact else evidence.capture
    folder = None if options.redact else evidence.folder
    verdict = analyze(capture, evidence.state)
    if options.html:
        title = f"{folder.parent.name}/{folder.name}" if folder else "flightrec"
        _write(options.html, html(title, verdict, capture).encode(errors="replace"))
    if options.trace:
        _write(options.trace, trace(capture))
    print_verdict(verdict, folder, options)


def print_verdict(verdict: Verdict, incident: Path | None, options: argparse.Namespace) -> None:
    try:
        if options.json or options.markdown:
            sys.stdout.buffer.write(to_json(verdict) if options.json else markdown(verdict).encode(errors="replace"))
            sys.stdout.flush()
        else:
            show(summary(verdict, options.html or report_in(incident)), sys.stdout)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or Python tries again as it exits.
        if not isinstance(error, BrokenPipeError):
            raise InputError(f"cannot write the verdict to standard output: {error.strerror}.") from None


def _write(path: Path, content: bytes) -> None:
    try:
        path.write_bytes(content)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}.") from None
