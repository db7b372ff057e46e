"""A process's network sockets.

They are read from the process's own tables. psutil reads the caller's, which leave out other network namespaces.
"""

import ipaddress
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from flightrec.agent.processes.procfs.files import read_link, read_text
from flightrec.agent.processes.procfs.process import open_descriptors

_LISTENING = "0A"
_IPV4_IN_IPV6 = bytes(10) + b"\xff\xff"
_DIGITS_IN_A_WORD = 8


class _Socket(NamedTuple):
    """One line of a table such as /proc/PID/net/tcp. The addresses are in the table's hexadecimal form."""

    local_address: str
    remote_address: str
    state: str
    file: str  # What the link of a descriptor for this socket says.


def listening_ports(pid: int) -> dict[int, str]:
    """Returns the TCP ports that the process listens on, each with its address."""
    descriptors = open_descriptors(pid)
    open_files = {read_link(f"/proc/{pid}/fd/{descriptor}") for descriptor in descriptors}
    ports = {}
    for socket in _read_sockets(pid, "tcp", "tcp6"):
        if socket.state == _LISTENING and socket.file in open_files:
            host, port = _parse_address(socket.local_address)
            ports[port] = host
    return ports


def peer_of(pid: int, file: str) -> str:
    """Returns the other end as HOST:PORT, if the file is a connected network socket."""
    peers = peers_of(pid, [file])
    return peers[0] if peers else ""


def peers_of(pid: int, files: Iterable[str]) -> tuple[str, ...]:
    """Returns the distinct other ends of those of the files that are connected network sockets."""
    wanted = {file for file in files if file.startswith("socket:")}
    if not wanted:
        return ()
    peers = set()
    for socket in _read_sockets(pid, "tcp", "tcp6", "udp", "udp6"):
        if socket.file not in wanted:
            continue
        host, port = _parse_address(socket.remote_address)
        if port:
            peers.add(_format_address(host, port))
    return tuple(sorted(peers))


def listening_address(pid: int, file: str) -> str:
    """Returns HOST:PORT, if the file is a TCP socket that listens."""
    if not file.startswith("socket:"):
        return ""
    for socket in _read_sockets(pid, "tcp", "tcp6"):
        if socket.file == file and socket.state == _LISTENING:
            return _format_address(*_parse_address(socket.local_address))
    return ""


def _read_sockets(pid: int, *tables: str) -> Iterator[_Socket]:
    for table in tables:
        lines = read_text(f"/proc/{pid}/net/{table}").splitlines()
        # The first line is a heading.
        for line in lines[1:]:
            _, local, remote, state, _, _, _, _, _, inode, *_ = line.split(maxsplit=10)
            yield _Socket(local, remote, state, f"socket:[{inode}]")


def _parse_address(text: str) -> tuple[str, int]:
    """Returns the host and the port. The kernel prints a host as 32-bit words, each in the processor's byte order."""
    words, _, port = text.partition(":")
    packed = b""
    for start in range(0, len(words), _DIGITS_IN_A_WORD):
        word = words[start : start + _DIGITS_IN_A_WORD]
        packed += struct.pack("=I", int(word, 16))
    host = ipaddress.ip_address(packed.removeprefix(_IPV4_IN_IPV6))
    return str(host), int(port, 16)


def _format_address(host: str, port: int) -> str:
    is_ipv6 = ":" in host
    if is_ipv6:
        return f"[{host}]:{port}"
    return f"{host}:{port}"
