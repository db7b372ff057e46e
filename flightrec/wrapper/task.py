"""Slurm sends its SIGTERM to the task alone. If that is a script above us, its death is all the warning we get."""

import contextlib
import os
import select
import threading
from collections.abc import Callable

from flightrec.runtime import ancestors_of


def watch_task(on_death: Callable[[], None]) -> None:
    task = os.environ.get("SLURM_TASK_PID", "")
    if task.isdecimal() and int(task) in ancestors_of(os.getpid()):
        with contextlib.suppress(OSError, AttributeError, RuntimeError):
            threading.Thread(target=_wait, args=(os.pidfd_open(int(task)), on_death), daemon=True).start()


def _wait(pidfd: int, on_death: Callable[[], None]) -> None:
    poller = select.poll()
    poller.register(pidfd, select.POLLIN)
    poller.poll()
    on_death()
