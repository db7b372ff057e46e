"""Finds the children or ancestors that a blocked thread waits for: to exit, or to serve a pipe."""

import os
import stat
from functools import cached_property
from typing import NamedTuple

from flightrec.agent.processes import procfs
from flightrec.evidence.records import ThreadState
from flightrec.runtime import ancestors_of

_MOST_POLLED_DESCRIPTORS = 3  # A child's standard streams.
_PID_BITS = 0xFFFFFFFF
_LARGEST_PID = (1 << 31) - 1


class _PipeEnd(NamedTuple):
    pipe: str  # As /proc names it.
    is_for_writing: bool

    def other_end(self) -> "_PipeEnd":
        return _PipeEnd(self.pipe, not self.is_for_writing)


class ChildWaits:
    """Serves one capture of a node, and reads each process's descriptors once at most."""

    def __init__(self) -> None:
        self._pipe_ends_by_pid: dict[int, set[_PipeEnd]] = {}

    def awaited_by(self, pid: int, thread: ThreadState) -> tuple[int, ...]:
        """Returns the pids that this thread of the process waits for."""
        # This is true of most threads, and saves reading their calls again.
        if thread.syscall in ("", "futex"):
            return ()
        call = procfs.blocked_call(pid, thread.tid)
        if call.name in ("wait4", "waitid"):
            return self._awaited_children(pid, call)
        return self._processes_at_other_ends(pid, call)

    def _awaited_children(self, pid: int, call: procfs.BlockedCall) -> tuple[int, ...]:
        children = self._children(pid)
        named_child = _child_named_by(call)
        if named_child is None:
            return tuple(children)
        return tuple(child for child in children if child == named_child)

    def _processes_at_other_ends(self, pid: int, call: procfs.BlockedCall) -> tuple[int, ...]:
        other_ends = _other_ends_of_awaited_pipes(pid, call)
        if not other_ends:
            return ()
        # Any of its own threads may serve an end that the process holds, and its children have merely inherited it.
        if self._holds_any(pid, other_ends):
            return ()
        relatives = [*self._descendants(pid), *ancestors_of(pid)]
        return tuple(relative for relative in relatives if self._holds_any(relative, other_ends))

    def _holds_any(self, pid: int, ends: set[_PipeEnd]) -> bool:
        if pid not in self._pipe_ends_by_pid:
            self._pipe_ends_by_pid[pid] = _read_pipe_ends(pid)
        return not ends.isdisjoint(self._pipe_ends_by_pid[pid])

    def _children(self, pid: int) -> list[int]:
        return sorted(child for child, parent in self._parents.items() if parent == pid)

    def _descendants(self, pid: int) -> list[int]:
        """Returns the children first, then their children, and so on."""
        family = [pid]
        # The list grows while it is walked.
        for member in family:
            for child in self._children(member):
                if child not in family:
                    family.append(child)
        return family[1:]

    @cached_property
    def _parents(self) -> dict[int, int]:
        return procfs.parents()


def _child_named_by(call: procfs.BlockedCall) -> int | None:
    """Returns the one child that a call of `wait4` or `waitid` waits for, or None if any will do."""
    if call.name == "waitid":
        id_type, wanted_id, *_ = call.arguments
        return wanted_id if id_type == os.P_PID else None
    # The pid is a signed 32-bit number in a 64-bit register. Zero or less stands for a set of children.
    pid = call.arguments[0] & _PID_BITS
    return pid if 0 < pid <= _LARGEST_PID else None


def _other_ends_of_awaited_pipes(pid: int, call: procfs.BlockedCall) -> set[_PipeEnd]:
    """Returns none if the call also waits on something that is no pipe, since that could end the wait too."""
    other_ends = set()
    for descriptor in procfs.awaited_descriptors(pid, call, most=_MOST_POLLED_DESCRIPTORS):
        end = _read_pipe_end(pid, descriptor)
        if end is None:
            return set()
        other_ends.add(end.other_end())
    return other_ends


def _read_pipe_ends(pid: int) -> set[_PipeEnd]:
    ends = set()
    for descriptor in procfs.open_descriptors(pid):
        end = _read_pipe_end(pid, descriptor)
        if end is not None:
            ends.add(end)
    return ends


def _read_pipe_end(pid: int, descriptor: int) -> _PipeEnd | None:
    link = f"/proc/{pid}/fd/{descriptor}"
    try:
        target = os.readlink(link)
        if not target.startswith("pipe:"):
            return None
        # The link's own permissions show how the descriptor was opened.
        mode = os.lstat(link).st_mode
    except OSError:
        return None
    return _PipeEnd(target, is_for_writing=bool(mode & stat.S_IWUSR))
