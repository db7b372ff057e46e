"""`--on-hang kill`: ends every process of the job on this node."""

import contextlib
import signal
import time
from collections.abc import Callable

import psutil

from flightrec.agent.processes.rank_table import RankTable

_GRACE_S = 3.0
_GIVE_UP_S = 10.0


def kill_job(census: RankTable, meanwhile: Callable[[], object]) -> None:
    """SIGTERM first, so that a launcher can end what it started elsewhere; then SIGKILL."""
    started = time.monotonic()
    seen = set(census.tree())
    for number in (signal.SIGTERM, signal.SIGCONT):
        _send(seen, number)
    while time.monotonic() - started < _GIVE_UP_S:
        seen = set(filter(_is_alive, seen | set(census.tree())))
        if not seen:
            return
        if time.monotonic() - started > _GRACE_S:
            _send(seen, signal.SIGKILL)
        meanwhile()
        time.sleep(0.05)


def _send(processes: set[psutil.Process], number: int) -> None:
    # Parents first: a launcher that saw its ranks die would restart them.
    for process in sorted(processes, key=lambda process: (process.create_time(), process.pid)):
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)  # psutil refuses if the pid has been reused.


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
