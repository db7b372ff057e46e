"""Notices the end of the Slurm task that the wrapper runs in.

Slurm sends its SIGTERM to the task alone. If the task is a script that has started the wrapper, the death of that
script is the only sign that the job has been told to end.
"""

import contextlib
import os
import select
import threading
from collections.abc import Callable

from flightrec.runtime import ancestors_of


def watch_slurm_task(on_death: Callable[[], None]) -> None:
    """Calls `on_death` from another thread when the task ends, if the task is an ancestor of this process."""
    variable = os.environ.get("SLURM_TASK_PID", "")
    if not variable.isdecimal():
        return
    task_pid = int(variable)
    if task_pid not in ancestors_of(os.getpid()):
        return
    # The kernel or this build of Python may have no pidfds, and a limit may allow no more threads.
    with contextlib.suppress(OSError, AttributeError, RuntimeError):
        pidfd = os.pidfd_open(task_pid)
        thread = threading.Thread(target=_wait_for_death, args=(pidfd, on_death), daemon=True)
        thread.start()


def _wait_for_death(pidfd: int, on_death: Callable[[], None]) -> None:
    poller = select.poll()
    poller.register(pidfd, select.POLLIN)
    poller.poll()
    on_death()
