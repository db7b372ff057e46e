"""Finds the TCP ports that a process listens on, even if it is in another network namespace."""

import contextlib
import os
from pathlib import Path

# These are columns of /proc/PID/net/tcp, and the state of a listening socket there.
_LOCAL_ADDRESS_COLUMN = 1
_STATE_COLUMN = 3
_INODE_COLUMN = 9
_LISTENING = "0A"


def tcp_ports(process):
    """Returns the ports that the process itself listens on."""
    open_files = _open_files(process.pid)
    ports = set()
    for row in _tcp_table(process.pid):
        is_listening = row[_STATE_COLUMN] == _LISTENING
        is_its_own = f"socket:[{row[_INODE_COLUMN]}]" in open_files
        if is_listening and is_its_own:
            _, _, port = row[_LOCAL_ADDRESS_COLUMN].rpartition(":")
            ports.add(int(port, 16))
    return ports


def _open_files(pid):
    names = set()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            names.add(os.readlink(descriptor))
    return names


def _tcp_table(pid):
    """Yields the columns of each TCP socket in the process's network namespace."""
    for name in ("tcp", "tcp6"):
        table = Path(f"/proc/{pid}/net/{name}")
        if table.exists():
            for line in table.read_text().splitlines():
                yield line.split()
