"""Asks the kernel how a process ended that is not our child. Each status is in the form that `waitpid` gives."""

import fcntl
import struct

from flightrec.agent.processes.procfs import stat_file
from flightrec.runtime import Pid, stat_fields

# These came with Linux 6.15.
_PIDFD_GET_INFO = 0xC040FF0B
_PIDFD_INFO_EXIT = 8
_PIDFD_INFO = struct.Struct("=Q52xi")  # Which fields are wanted or given, and the status.


def read_zombie_status(process: Pid) -> int | None:
    """Returns the status of a process that has died and that its parent has yet to reap."""
    try:
        fields = stat_fields(process.pid)
        is_a_zombie = fields[stat_file.STATE] == b"Z"
        if is_a_zombie and int(fields[stat_file.STARTED]) == process.started:
            return int(fields[stat_file.EXIT_STATUS])
    except (OSError, IndexError):
        pass
    return None


def read_pidfd_status(pidfd: int) -> int | None:
    """Returns the status of a process that has been reaped, where the kernel is new enough to remember it."""
    request = _PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0)
    try:
        answer = fcntl.ioctl(pidfd, _PIDFD_GET_INFO, request)
    except OSError:
        return None
    given_fields, status = _PIDFD_INFO.unpack(answer)
    if given_fields & _PIDFD_INFO_EXIT:
        return int(status)
    return None
