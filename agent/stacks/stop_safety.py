"""Whether every thread of a process can be stopped without any of them noticing."""

import time

from flightrec.agent.processes import procfs
from flightrec.evidence.records import ThreadState

# The kernel takes these up again where they were. Others may fail with EINTR, or return with part of their work done.
_UNDISTURBED_CALLS = (
    "clock_nanosleep",
    "fcntl",
    "flock",
    "futex",
    "nanosleep",
    "pause",
    "poll",
    "ppoll",
    "pselect",
    "restart_syscall",
    "select",
    "wait4",
    "waitid",
)
_LOOKS = 3
_GAP_S = 0.01


def why_not_to_stop(pid: int) -> str:
    """Empty if a stop is harmless."""
    in_disk_wait = 0
    for look in range(_LOOKS):
        time.sleep(_GAP_S if look else 0)
        threads = procfs.thread_states(pid)
        for thread in threads:
            if _would_notice(thread):
                return f"a thread is in {thread.syscall}, which a pause could make fail"
        in_disk_wait += any(thread.state == "disk-wait" for thread in threads)
    # A tracer stops the threads one by one, and would hold the rest while it waits for this one.
    if in_disk_wait == _LOOKS:
        return "a thread is in uninterruptible I/O, where it cannot be paused"
    return ""


def _would_notice(thread: ThreadState) -> bool:
    if thread.state != "sleeping" or not thread.syscall:
        return False
    reads_a_pipe = thread.syscall == "read" and thread.file.startswith("pipe:")
    return thread.syscall not in _UNDISTURBED_CALLS and not reads_a_pipe
