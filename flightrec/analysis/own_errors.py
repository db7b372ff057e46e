"""Errors in the analysis itself. A rule that raises costs only its own opinion, and the verdict says so."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

from flightrec.evidence.masking import mask
from flightrec.evidence.records import Capture
from flightrec.evidence.verdict import State, Verdict

CAUSE = "analysis-failed"

_P = ParamSpec("_P")
_T = TypeVar("_T")


class Failures:
    def __init__(self) -> None:
        self.notes: list[str] = []

    def attempt(self, rule: Callable[_P, _T], *args: _P.args, **kwargs: _P.kwargs) -> _T | None:
        try:
            return rule(*args, **kwargs)
        except Exception as error:
            self.notes.append(
                f"flightrec's rule `{rule.__name__}` failed, so its opinion is missing: {describe(error)}"
            )
            return None


def describe(error: Exception) -> str:
    """Every error that the analysis outlives passes through here."""
    return mask(repr(error))[:200]


def without_analysis(capture: Capture, state: State, error: Exception) -> Verdict:
    has_crashed = any(not fault.minor for fault in capture.faults)
    return Verdict(
        kind="crash" if has_crashed else "unknown",
        cause=CAUSE,
        confidence="low",
        state=state,
        attempt=max((process.id.attempt for process in capture.processes), default=0),
        summary="Cannot tell: flightrec's own analysis failed on this evidence.",
        stalled_s=round(capture.stalled_s, 1),
        evidence=(f"The error: {describe(error)}",),
        next_steps=("Read the stacks in report.txt, and report this bug. A later release can analyse the same files.",),
    )
