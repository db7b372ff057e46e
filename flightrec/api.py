"""The public functions. Only the standard library is imported until `analyze` is called."""

import contextlib
import importlib
import math
import operator
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, SupportsIndex

_HOOKS = "_flightrec_hooks"  # The copy that `flightrec run` has loaded, which may be of another installation.


def step(n: SupportsIndex) -> None:
    """Says that this rank is at step `n`. Verdicts give the number, and each call counts as progress."""
    if not _is_compiling():
        _in_the_hooks("step", operator.index(n))


def phase(name: str, timeout: float | None = None) -> contextlib.AbstractContextManager[None]:
    """Names a long pause. It may last for `timeout` seconds, whatever the job's own limit is."""
    if timeout is not None and not 0 < timeout <= math.inf:
        raise ValueError(f"timeout must be a number of seconds above 0, not {timeout!r}")
    return contextlib.nullcontext() if _is_compiling() else _phase(str(name), timeout)


def dump() -> None:
    """Asks for a capture of the whole job, and returns at once. The verdict goes to the job's standard error."""
    if not _is_compiling():
        _in_the_hooks("dump")


def analyze(paths: "str | os.PathLike[str] | Iterable[str | os.PathLike[str]]") -> dict[str, Any]:
    """The verdict, as `flightrec analyze --json` gives it. Raises ValueError if no path is of use."""
    import json

    from flightrec.analysis import analyze as judge
    from flightrec.evidence.errors import InputError
    from flightrec.evidence.verdict import to_json
    from flightrec.inputs import evidence_at

    given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not given or "" in given:
        raise ValueError("a path is empty" if given else "no paths were given")
    try:
        evidence = evidence_at(list(map(Path, given)))
    except InputError as error:
        raise ValueError(str(error)) from None
    verdict: dict[str, Any] = json.loads(to_json(judge(evidence.capture, evidence.state)))
    return verdict


@contextlib.contextmanager
def _phase(name: str, timeout: float | None) -> Iterator[None]:
    token = object()
    _in_the_hooks("enter_phase", token, name, timeout)
    try:
        yield
    finally:
        _in_the_hooks("leave_phase", token)


def _is_compiling() -> bool:
    """Whether torch.compile is tracing the caller. It can follow this function, and nothing behind it."""
    compiler = sys.modules["torch.compiler"] if "torch.compiler" in sys.modules else None  # noqa: SIM401
    return hasattr(compiler, "is_dynamo_compiling") and bool(compiler.is_dynamo_compiling())  # type: ignore[union-attr]


def _in_the_hooks(name: str, *arguments: object) -> None:
    if not getattr(sys.modules.get(f"{_HOOKS}._messages"), "folder", ""):
        return
    try:
        getattr(sys.modules.get(f"{_HOOKS}._api") or importlib.import_module(f"{_HOOKS}._api"), name)(*arguments)
    except Exception as error:
        failure = importlib.import_module(f"{_HOOKS}._failure")
        failure.reraise_if_the_jobs(error)
        failure.warn(error, f"flightrec.{name} has failed")
