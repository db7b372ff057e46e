"""Tells whether every thread of a process can be stopped without any of them noticing."""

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
_WAIT_BEFORE_EACH_CHECK_S = (0, 0.01, 0.01)


def why_not_to_stop(pid: int) -> str:
    """Returns why a stop could harm the process, or an empty string if it is harmless."""
    is_always_in_disk_wait = True
    for wait_s in _WAIT_BEFORE_EACH_CHECK_S:
        time.sleep(wait_s)
        threads = procfs.thread_states(pid)
        for thread in threads:
            if _would_notice_a_stop(thread):
                return f"a thread is in {thread.syscall}, which a pause could make fail"
        if not any(thread.state == "disk-wait" for thread in threads):
            is_always_in_disk_wait = False
    # A tracer stops the threads one by one, and would hold the rest while it waits for this one.
    if is_always_in_disk_wait:
        return "a thread is in uninterruptible I/O, where it cannot be paused"
    return ""


def _would_notice_a_stop(thread: ThreadState) -> bool:
    if thread.state != "sleeping" or not thread.syscall:
        return False
    reads_a_pipe = thread.syscall == "read" and thread.file.startswith("pipe:")
    return thread.syscall not in _UNDISTURBED_CALLS and not reads_a_pipe
