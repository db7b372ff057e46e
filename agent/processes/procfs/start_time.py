"""When a process loaded its program, as nearly as /proc can tell."""

import os
import time

from flightrec.agent.processes.procfs import stat_file
from flightrec.runtime import Pid, stat_fields

_FORKED_WITHOUT_EXEC = 0x40  # The kernel's PF_FORKNOEXEC.


def estimate_program_start(process: Pid) -> float:
    """Returns a time before which the program read no file, on the clock that files are stamped by."""
    started_ticks = _start_of_loading_process(process)
    booted_at = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    # The start is rounded down to a tick, and no program has read a file by the end of that tick.
    return booted_at + (started_ticks + 1) / os.sysconf("SC_CLK_TCK")


def _start_of_loading_process(process: Pid) -> int:
    """Returns the start of the process or, since a fork runs what an ancestor loaded, of that ancestor."""
    started = process.started
    if not process.is_alive():
        return _no_later_than_the_job(started)
    try:
        fields = stat_fields(process.pid)
        while int(fields[stat_file.FLAGS]) & _FORKED_WITHOUT_EXEC:
            fields = stat_fields(int(fields[stat_file.PARENT]))
            started = int(fields[stat_file.STARTED])
    except OSError:
        return _no_later_than_the_job(started)
    return started


def _no_later_than_the_job(started: int) -> int:
    """Returns a safe start for a process whose ancestry is unknown. The agent is as old as the job."""
    agent = Pid.of(os.getpid())
    return min(started, agent.started)
