"""A snapshot of each thread of a process, taken so that no system call notices.

A pause makes `epoll_wait` and some socket calls fail with EINTR, and cuts a long `send` short (see signal(7)). So a
thread that is in a call is never paused: /proc gives its stack pointer, and its stack stands still. Only a thread
that has been computing without a break is paused.
"""

import time
from dataclasses import dataclass
from pathlib import Path

from flightrec.programs.unwind.pause import COUNTER, STACK_POINTER, ReadStack, Snapshot, snapshot_in_a_pause

_ARGUMENT_REGISTERS = (5, 4, 1, 10, 8, 9)  # DWARF's numbers for the six arguments of a system call.
_COMPUTING_S = 0.1
_LONGEST_WATCH_S = 0.6
_LOOK_EVERY_S = 0.001
_USER_TICKS = 11  # Among the fields of `stat` after the name.


@dataclass(frozen=True)
class Sighting:
    """What /proc says of a thread at one moment."""

    at: float
    name: str
    state: str
    sleeps: int
    preemptions: int
    user_ticks: int

    def has_run_since(self, earlier: "Sighting") -> bool:
        """A thread that has woken and sleeps again has one more switch to its name."""
        if "R" in (earlier.state, self.state):
            return True
        return (self.sleeps, self.preemptions) != (earlier.sleeps, earlier.preemptions)

    def has_only_computed_since(self, earlier: "Sighting") -> bool:
        """Time in user mode shows that it is not inside one long call, and not merely waiting for a core."""
        long_enough = self.at - earlier.at >= _COMPUTING_S
        return long_enough and self.sleeps == earlier.sleeps and self.user_ticks > earlier.user_ticks


def sight_all(pid: int) -> dict[int, Sighting]:
    sightings = {}
    for task in Path(f"/proc/{pid}/task").iterdir():
        sighting = sight(pid, int(task.name))
        if sighting is not None:
            sightings[int(task.name)] = sighting
    return sightings


def sight(pid: int, tid: int) -> Sighting | None:
    """None for a thread that has ended."""
    task = Path(f"/proc/{pid}/task/{tid}")
    try:
        lines = (task / "status").read_text(errors="replace").splitlines()
        fields = (task / "stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    status = {}
    for line in lines:
        key, _, value = line.partition(":")
        status[key] = value.strip()
    if not status or not fields:
        return None
    return Sighting(
        at=time.monotonic(),
        name=status["Name"],
        state=status["State"][0],
        sleeps=int(status.get("voluntary_ctxt_switches", 0)),
        preemptions=int(status.get("nonvoluntary_ctxt_switches", 0)),
        user_ticks=int(fields[_USER_TICKS]),
    )


def snapshot_all(pid: int, first_seen: dict[int, Sighting], read: ReadStack) -> dict[int, Snapshot]:
    """A thread that is neither found asleep nor seen to compute in time is left out."""
    snapshots = {}
    awake_since = {tid: sighting for tid, sighting in first_seen.items() if sighting.state not in "XZ"}
    deadline = time.monotonic() + _LONGEST_WATCH_S
    while True:
        for tid, earlier in list(awake_since.items()):
            snapshot = _snapshot_in_its_sleep(pid, tid, read)
            if snapshot is None:
                now = sight(pid, tid)
                if now is not None and not now.has_only_computed_since(earlier):
                    if now.sleeps != earlier.sleeps:
                        awake_since[tid] = now
                    continue
                snapshot = snapshot_in_a_pause(tid, read) if now else None
            del awake_since[tid]
            if snapshot is not None:
                snapshots[tid] = snapshot
        if not awake_since or time.monotonic() > deadline:
            return snapshots
        time.sleep(_LOOK_EVERY_S)


def _snapshot_in_its_sleep(pid: int, tid: int, read: ReadStack) -> Snapshot | None:
    """None unless the thread is blocked in the same place before and after its stack is copied."""
    words = _blocked_at(pid, tid)
    if not words:
        return None
    *arguments, stack_pointer, counter = (int(word, 16) for word in words[1:])
    registers = dict(zip(_ARGUMENT_REGISTERS, arguments, strict=False))
    registers[STACK_POINTER] = stack_pointer
    registers[COUNTER] = counter
    snapshot = Snapshot.of(registers, read)
    return snapshot if _blocked_at(pid, tid) == words else None


def _blocked_at(pid: int, tid: int) -> list[str]:
    """The call's number, any arguments, the stack pointer and the program counter. Empty for a thread that runs."""
    try:
        words = Path(f"/proc/{pid}/task/{tid}/syscall").read_text().split()
    except OSError:
        return []
    return [] if words == ["running"] else words
