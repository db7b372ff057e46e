"""The functions that a training script may call. Only the standard library is imported until `analyze` is called.

torch.compile traces `step`, `phase` and `dump` where compiled code calls them. So each asks `_is_compiling` before it
does anything that the compiler cannot follow, and does nothing there.
"""

import contextlib
import importlib
import math
import operator
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, SupportsIndex

# `flightrec run` loads the hooks under this name. They may be those of another installation than this module's.
_HOOKS = "_flightrec_hooks"
_HOOKS_API = f"{_HOOKS}._api"
_HOOKS_FAILURE = f"{_HOOKS}._failure"
_HOOKS_MESSAGES = f"{_HOOKS}._messages"


def step(n: SupportsIndex) -> None:
    """Says that this rank is at step `n`. Verdicts give the number, and each call counts as progress."""
    if not _is_compiling():
        _call_hook("step", operator.index(n))


def phase(name: str, timeout: float | None = None) -> contextlib.AbstractContextManager[None]:
    """Returns a context that names a long pause. It may last for `timeout` seconds, whatever the job's own limit is."""
    if timeout is not None and not 0 < timeout <= math.inf:
        raise ValueError(f"timeout must be a number of seconds above 0, not {timeout!r}")
    if _is_compiling():
        return contextlib.nullcontext()
    return _phase(str(name), timeout)


def dump() -> None:
    """Asks for a capture of the whole job, and returns at once. The verdict goes to the job's standard error."""
    if not _is_compiling():
        _call_hook("dump")


def analyze(paths: "str | os.PathLike[str] | Iterable[str | os.PathLike[str]]") -> dict[str, Any]:
    """Returns the verdict, as `flightrec analyze --json` gives it. Raises ValueError if no path is of use."""
    import json

    from flightrec import analysis
    from flightrec.evidence.errors import InputError
    from flightrec.evidence.verdict import to_json
    from flightrec.inputs import load_evidence

    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    checked_paths = _check_paths(paths)
    try:
        evidence = load_evidence(checked_paths)
    except InputError as error:
        raise ValueError(str(error)) from None
    verdict = analysis.analyze(evidence.capture, evidence.state)
    plain_verdict: dict[str, Any] = json.loads(to_json(verdict))
    return plain_verdict


def _check_paths(paths: "Iterable[str | os.PathLike[str]]") -> list[Path]:
    given = list(paths)
    if not given:
        raise ValueError("no paths were given")
    # `Path` would take an empty string for the current folder.
    if "" in given:
        raise ValueError("a path is empty")
    return [Path(path) for path in given]


@contextlib.contextmanager
def _phase(name: str, timeout: float | None) -> Iterator[None]:
    # Several threads may be in phases, and so leave them in any order. The token says which one is left.
    token = object()
    _call_hook("enter_phase", token, name, timeout)
    try:
        yield
    finally:
        _call_hook("leave_phase", token)


def _is_compiling() -> bool:
    """Returns whether torch.compile is tracing the caller. It has to be able to follow every line here."""
    if "torch.compiler" not in sys.modules:
        return False
    compiler = sys.modules["torch.compiler"]
    if not hasattr(compiler, "is_dynamo_compiling"):
        return False
    return bool(compiler.is_dynamo_compiling())


def _call_hook(name: str, *arguments: object) -> None:
    """Calls a function of hooks/_api.py if this process is recorded. A failure there becomes a warning."""
    if not _is_recorded():
        return
    try:
        function = getattr(_load(_HOOKS_API), name)
        function(*arguments)
    except Exception as error:
        failure = _load(_HOOKS_FAILURE)
        failure.reraise_if_the_jobs(error)
        failure.warn(error, f"flightrec.{name} has failed")


def _is_recorded() -> bool:
    messages = sys.modules.get(_HOOKS_MESSAGES)
    runtime_folder = getattr(messages, "folder", "")
    return bool(runtime_folder)


def _load(module_name: str) -> ModuleType:
    # `step` may be called very often, and a look-up costs far less than an import that finds its module loaded.
    return sys.modules.get(module_name) or importlib.import_module(module_name)
