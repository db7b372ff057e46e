"""Finds out which addresses are this host's, and which of another host's can be reached."""

import contextlib
import ipaddress
import socket
from collections.abc import Iterable

import psutil

_CONNECT_TIMEOUT_S = 1.0
_EVERY_INTERFACE = ""
_IP_FAMILIES = (socket.AF_INET, socket.AF_INET6)


def is_ipv6(address: str) -> bool:
    return ":" in address


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def resolve(host: str) -> list[str]:
    """Returns the addresses of a host, IPv4 first. There are none if its name does not resolve."""
    try:
        entries = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return []

    addresses = []
    for *_, socket_address in entries:
        address = str(socket_address[0])
        if address not in addresses:
            addresses.append(address)
    return sorted(addresses, key=is_ipv6)


def own_addresses() -> tuple[str, ...]:
    """Returns the addresses at which another host might reach this one, IPv4 first."""
    addresses = []
    for interface in psutil.net_if_addrs().values():
        for entry in interface:
            if entry.family in _IP_FAMILIES and _is_usable_from_outside(entry.address):
                addresses.append(entry.address)
    return tuple(sorted(addresses, key=is_ipv6))


def _is_usable_from_outside(address: str) -> bool:
    # An address with a scope, such as fe80::1%eth0, names an interface of this host.
    has_scope = "%" in address
    return not has_scope and not is_loopback(address)


def where_to_listen(host: str, port: int) -> str | None:
    """Returns the address to bind for `--collector`, which is empty for every interface.

    Returns None if the host is another one, or if the port is taken.
    """
    for address in resolve(host):
        if not _can_bind(address, port):
            continue
        # Debian gives a host's own name a loopback address, while the other nodes know it by a real one.
        if is_loopback(address) and not is_loopback(host):
            return _EVERY_INTERFACE
        return address

    # A pod's name may resolve late, or to a service that stands in front of the pod.
    if _is_own_name(host) and _can_listen_on_every_interface(port):
        return _EVERY_INTERFACE
    return None


def _can_bind(address: str, port: int) -> bool:
    family = socket.AF_INET6 if is_ipv6(address) else socket.AF_INET
    try:
        with socket.socket(family) as trial:
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            trial.bind((address, port))
    except OSError:
        return False
    return True


def _can_listen_on_every_interface(port: int) -> bool:
    try:
        socket.create_server((_EVERY_INTERFACE, port)).close()
    except OSError:
        return False
    return True


def _is_own_name(host: str) -> bool:
    own_name = _without_domain(socket.gethostname())
    return _without_domain(host) == own_name and own_name != "localhost"


def _without_domain(host: str) -> str:
    name, _, _ = host.partition(".")
    return name


def first_to_answer(addresses: Iterable[str], port: int) -> str | None:
    """Tries each distinct address in turn, and returns the first that accepts a connection."""
    for address in dict.fromkeys(addresses):
        with contextlib.suppress(OSError), socket.create_connection((address, port), _CONNECT_TIMEOUT_S):
            return address
    return None
