"""Finds the `backward()` call on whose behalf one of autograd's threads issues a collective.

Such a thread has no Python frames of its own, or only those of a hook. The user's line is on the thread that waits.
"""

from __future__ import annotations

import _thread
import gc
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from ._callsites import CallSites

_AUTOGRAD_THREAD = b"pt_autograd_"
_ENGINE_ENTRIES = ("_engine_run_backward", "backward", "grad")
_ENGINE_FILES = ("/torch/autograd/graph.py", "/torch/autograd/__init__.py")
_NO_PASS = -1


class BackwardCaller(_thread._local):
    """Each thread has its own state. An autograd thread looks for the caller once in each backward pass."""

    def __init__(self, torch: Any, call_sites: CallSites, on_outermost_pass: Callable[[], None]) -> None:
        """`on_outermost_pass` is called before the first collective of each pass that is not nested in another."""
        self.is_autograd_thread = _is_autograd_thread()
        self._current_pass = torch._C._current_graph_task_id
        self._call_sites = call_sites
        self._on_outermost_pass = on_outermost_pass
        self._pass: int | None = None
        self._stack_offset = 0

    def stack_offset(self) -> int:
        """Returns the offset of the caller's stack in the ring's text, or 0 if there is no one caller."""
        current_pass = self._current_pass()
        if current_pass != self._pass:
            self._pass = current_pass
            caller = _find_caller()
            self._stack_offset = 0 if caller is None else self._call_sites.intern(caller)
            if caller is not None and current_pass != _NO_PASS and not _has_begun_a_pass():
                self._on_outermost_pass()
        return self._stack_offset


def _is_autograd_thread() -> bool:
    try:
        with open("/proc/thread-self/comm", "rb") as name:
            return name.read().startswith(_AUTOGRAD_THREAD)
    except OSError:
        return False


def _find_caller() -> FrameType | None:
    frames = _frames_of_other_threads()
    in_engine = [frame for frame in frames if _is_in_engine(frame)]
    if len(in_engine) != 1:
        return None
    return in_engine[0]


def _has_begun_a_pass() -> bool:
    """Returns whether this thread is itself inside `backward()`, as with reentrant checkpointing."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and not _is_in_engine(frame):
        frame = frame.f_back
    return frame is not None


def _frames_of_other_threads() -> list[FrameType]:
    # Python 3.11 can deadlock if it collects garbage inside this call (CPython issue 106883).
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        frames = sys._current_frames()
    finally:
        if was_collecting:
            gc.enable()
    frames.pop(_thread.get_ident(), None)
    return list(frames.values())


def _is_in_engine(frame: FrameType) -> bool:
    code = frame.f_code
    return code.co_name in _ENGINE_ENTRIES and code.co_filename.endswith(_ENGINE_FILES)
