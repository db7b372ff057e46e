"""What makes a process a rank, whatever library it uses: its ring, and the thread that keeps time in it."""

from __future__ import annotations

import _thread
import contextlib
import os
import signal
import time
from collections.abc import Callable

from . import _ending, _messages, _names, _signals
from . import _layout as layout
from ._ring import Ring

_TICK_S = 0.25

_sleep = time.sleep  # Bound now: gevent and test doubles replace it.
_of_pid: dict[int, Presence] = {}


def own() -> Presence:
    """Made on first use. A forked child never writes its parent's."""
    if os.getpid() not in _of_pid:
        _of_pid[os.getpid()] = Presence()
    return _of_pid[os.getpid()]


def exists() -> bool:
    return os.getpid() in _of_pid


def join(rank: int, world_size: int) -> None:
    """For a library that the tap cannot see. torch.distributed has the last word on a rank's number."""
    words = own().ring.words
    if words[layout.H_RANK] == layout.UNKNOWN:
        words[layout.H_WORLD_SIZE], words[layout.H_RANK] = world_size, rank


class Presence:
    def __init__(self) -> None:
        self.ring = Ring(_messages.folder)
        self.on_tick: Callable[[], None] | None = None
        _ending.listeners.append(self._mark_exiting)
        _signals.serve_stacks()
        _start_deaf_thread(self._keep_time)

    def _mark_exiting(self) -> None:
        self.ring.words[layout.H_EXITING] = 1

    def _keep_time(self) -> None:
        header = self.ring.words
        with contextlib.suppress(OSError), open("/proc/thread-self/comm", "w") as name:
            name.write(_names.THREAD_NAME)
        with contextlib.suppress(Exception):
            while True:
                header[layout.H_TICK_NS] = time.monotonic_ns()
                _signals.rearm()
                if self.on_tick is not None and not header[layout.H_OFF]:
                    self.on_tick()
                elif not header[layout.H_EXITING] and _signals.main_thread_has_run():
                    header[layout.H_RAN_NS] = time.monotonic_ns()
                _sleep(_TICK_S)


def _start_deaf_thread(function: Callable[[], None]) -> None:
    """A thread that `threading` does not list or join, and that no signal of the job's is delivered to."""
    faults = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT}
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - faults)
    try:
        _thread.start_new_thread(function, ())
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)
