"""Who holds the lock that a blocked thread waits for."""

import os
import struct
from typing import NamedTuple

from flightrec.agent.processes.procfs.files import read_memory, read_text
from flightrec.agent.processes.procfs.syscalls import BlockedCall

_WAITER_MARK = "->"

_FUTEX_COMMAND_BITS = 0x7F
_FUTEX_WAIT = 0
_FUTEX_WAIT_BITSET = 9

# glibc's `pthread_mutex_t` begins with its state, a count of recursions, and its owner's thread id.
_MUTEX = struct.Struct("3i")
_CONTENDED = 2


class _LockEntry(NamedTuple):
    """One line of /proc/locks. A waiter is listed under the number of the lock that blocks it."""

    number: str
    is_waiter: bool
    pid: str  # This is -1 for a lock that belongs to an open file and not to a process.


def file_lock_holder(pid: int, call: BlockedCall) -> int | None:
    """Returns the process that holds the file lock that the call waits for, if it waits for one."""
    if call.name not in ("flock", "fcntl"):
        return None
    entries = [_parse_lock_entry(line) for line in read_text("/proc/locks").splitlines()]
    awaited = {entry.number for entry in entries if entry.is_waiter and entry.pid == str(pid)}
    for entry in entries:
        holds_an_awaited_lock = entry.number in awaited and not entry.is_waiter
        if holds_an_awaited_lock and entry.pid.isdecimal():
            return int(entry.pid)
    return None


def _parse_lock_entry(line: str) -> _LockEntry:
    without_mark = line.replace(_WAITER_MARK, " ", 1)
    number, _kind, _enforcement, _access, pid, *_ = without_mark.split()
    return _LockEntry(number, is_waiter=_WAITER_MARK in line, pid=pid)


def mutex_holder(pid: int, call: BlockedCall) -> int | None:
    """Returns the thread that holds the pthread mutex that the call waits for, if it waits for one."""
    if call.name != "futex":
        return None
    address, operation, expected_state, *_ = call.arguments
    command = operation & _FUTEX_COMMAND_BITS
    # glibc waits for a mutex by sleeping for as long as its state is "contended".
    if command not in (_FUTEX_WAIT, _FUTEX_WAIT_BITSET) or expected_state != _CONTENDED:
        return None

    mutex = read_memory(pid, address, _MUTEX.size)
    if len(mutex) != _MUTEX.size:
        return None
    state, _, owner = _MUTEX.unpack(mutex)
    if state != _CONTENDED or owner <= 0:
        return None
    # Other locks can look like a mutex, so the owner must be a thread that exists.
    if not os.path.exists(f"/proc/{pid}/task/{owner}"):
        return None
    return int(owner)
