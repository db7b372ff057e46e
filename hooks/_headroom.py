"""Gives the tap room for its own frames when the job is near Python's recursion limit. _headroom.c does the work."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from . import _signals

_FRAMES_NEEDED = 24  # Recording a new group or call stack goes the deepest.


def descend(frames: int = _FRAMES_NEEDED) -> None:
    """Raises RecursionError if the tap would."""
    if frames:
        descend(frames - 1)


def with_headroom(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a version of the function that may go past the limit, if the compiled module is there."""
    if _signals.native is None:
        return function
    wrapped: Callable[..., Any] = _signals.native.with_headroom(function)
    return wrapped


if _signals.native is not None:
    _signals.native.measure_headroom_with(descend)
