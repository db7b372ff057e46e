"""Which of a process's children or ancestors a blocked thread waits for: to exit, or to serve a pipe."""

import contextlib
import os
import stat
from functools import cached_property

from flightrec.agent.processes import procfs
from flightrec.evidence.records import ThreadState
from flightrec.runtime import ancestors_of, stat_fields

_MOST_POLLED = 3  # A child's standard streams.

_End = tuple[str, bool]  # A pipe as /proc names it, and whether this is the end that is written to.


class ChildWaits:
    """One look at a node. Each process's descriptors are read once at most."""

    def __init__(self) -> None:
        self._ends: dict[int, set[_End | None]] = {}

    def awaited_by(self, pid: int, thread: ThreadState) -> tuple[int, ...]:
        if thread.syscall in ("", "futex"):  # Most threads.
            return ()
        call, arguments = procfs.blocked_call(pid, thread.tid)
        if call in ("wait4", "waitid"):
            wanted = _wanted_child(call, arguments)
            return tuple(child for child in self._children(pid) if wanted in (child, None))
        descriptors = procfs.awaited_descriptors(pid, call, arguments, _MOST_POLLED)
        pipes = [end for descriptor in descriptors if (end := _end(pid, descriptor))]
        if not pipes or len(pipes) < len(descriptors):
            return ()
        others = {(name, not written) for name, written in pipes}
        if self._holds(pid, others):  # Then any of its threads may serve it, and its children merely inherited it.
            return ()
        kin = (*self._descendants(pid), *ancestors_of(pid))
        return tuple(each for each in kin if self._holds(each, others))

    def _holds(self, pid: int, ends: set[_End]) -> bool:
        if pid not in self._ends:
            self._ends[pid] = set()
            with contextlib.suppress(OSError):
                self._ends[pid] = {_end(pid, int(name)) for name in os.listdir(f"/proc/{pid}/fd")}
        return not ends.isdisjoint(self._ends[pid])

    def _children(self, pid: int) -> list[int]:
        return sorted(child for child, parent in self._parents.items() if parent == pid)

    def _descendants(self, pid: int) -> list[int]:
        found = [pid]
        for each in found:
            found += [child for child in self._children(each) if child not in found]
        return found[1:]

    @cached_property
    def _parents(self) -> dict[int, int]:
        parents = {}
        for pid in (int(name) for name in os.listdir("/proc") if name.isdecimal()):
            with contextlib.suppress(OSError):
                parents[pid] = int(stat_fields(pid)[1])
        return parents


def _wanted_child(call: str, arguments: list[int]) -> int | None:
    """None is any."""
    if call == "waitid":
        return arguments[1] if arguments[0] == os.P_PID else None
    pid = arguments[0] & 0xFFFFFFFF
    return pid if 0 < pid < 1 << 31 else None


def _end(pid: int, descriptor: int) -> _End | None:
    path = f"/proc/{pid}/fd/{descriptor}"
    with contextlib.suppress(OSError):
        if (name := os.readlink(path)).startswith("pipe:"):
            return name, bool(os.lstat(path).st_mode & stat.S_IWUSR)  # The link has the descriptor's mode.
    return None
