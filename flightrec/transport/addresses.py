"""Which addresses are this host's, and which of another host's can be reached."""

import contextlib
import ipaddress
import socket
from collections.abc import Iterable

import psutil

_PROBE_S = 1.0


def resolved(host: str) -> list[str]:
    """IPv4 first."""
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return []
    return sorted(dict.fromkeys(str(entry[4][0]) for entry in found), key=lambda address: ":" in address)


def is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def own_addresses() -> tuple[str, ...]:
    interfaces = psutil.net_if_addrs().values()
    found = [a.address for each in interfaces for a in each if a.family in (socket.AF_INET, socket.AF_INET6)]
    usable = (address for address in found if "%" not in address and not is_loopback(address))
    return tuple(sorted(usable, key=lambda address: ":" in address))


def where_to_listen(host: str, port: int) -> str | None:
    """The address to bind for `--collector`, empty for all. None if that is another host, or the port is taken."""
    for address in resolved(host):
        with contextlib.suppress(OSError), socket.socket(_family(address)) as trial:
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            trial.bind((address, port))
            # Debian gives a host's own name a loopback address, and the other nodes know a real one.
            return "" if is_loopback(address) and not is_loopback(host) else address
    # A pod's name may resolve late, or to a service that stands in front of it.
    named_as_we_are = host.partition(".")[0] == socket.gethostname().partition(".")[0] != "localhost"
    with contextlib.suppress(OSError):
        if named_as_we_are:
            socket.create_server(("", port)).close()
            return ""
    return None


def first_to_answer(addresses: Iterable[str], port: int) -> str | None:
    for address in dict.fromkeys(addresses):
        with contextlib.suppress(OSError), socket.create_connection((address, port), _PROBE_S):
            return address
    return None


def _family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET
