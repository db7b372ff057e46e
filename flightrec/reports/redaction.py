"""Evidence without its user names, hosts and home paths. Each keeps one stand-in, so what is equal stays equal."""

import contextlib
import getpass
import ipaddress
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from flightrec.evidence.records import Capture

_HOME = re.compile(
    r"/(?:[\w.-]+/){0,3}?(?:homes?\d*|[Uu]sers?|u|scratch\d*)(?:/\w)?/(?P<user>[A-Za-z_][\w.-]+)|(?<![\w/.])/root\b"
)
_HOSTS = re.compile(
    r"\bON (\S+) CANCELLED|srun: error: ([\w.-]+): task|[Nn]ode failure on ([\w.-]+)"
    r"|\bon (?:node|host) ([\w.-]*\d[\w.-]*)"
    r"|\[([A-Za-z][\w.-]*):\d+(?::\d+)*\]|\b([A-Za-z][\w.-]*):\d+:\d+ \[\d|://(?:[^/@\s]*@)?([A-Za-z][\w.-]+)"
    r"|connect to \(([A-Za-z][\w.-]*),|slurmstepd-([\w.-]+)|\bhost +: (\S+)"
)
_ADDRESS = re.compile(
    r"(?<![\w.=-])(?<!torch )(?<!ersion )(?<!NCCL )(?<!CUDA )\d{1,3}(?:\.\d{1,3}){3}(?![\w+-]|\.\d)"
    r"|(?<=[a-z]=)\d{1,3}(?:\.\d{1,3}){3}\b|(?<![\w:])(?:[0-9a-f]{0,4}:){2,7}[0-9a-f]{1,4}(?![\w:])"
)
_NOT_TEXT = (
    "type",
    "state",
    "trigger",
    "how",
    "kind",
    "status",
    "op",
    "backend",
    "signal",
    "tool",
    "trouble",
    "function",
)
_NOBODYS = ("root", "user", "localhost", "", "data", "datasets", "models", "shared", "tmp", "train", "test", "work")


def redacted(capture: Capture) -> Capture:
    content = msgspec.to_builtins(capture)
    texts = set(_texts(content))
    hosts = {text for key, text in texts if key == "host"}
    hosts |= {name for _, text in texts for match in _HOSTS.finditer(text) for name in match.groups() if name}
    hosts |= {match[0] for _, text in texts for match in _ADDRESS.finditer(text) if _is_an_address(match[0])}
    hosts = {host for host in hosts if not host.endswith((".py", ".cc", ".cpp", ".c", ".h"))}
    hosts |= {
        host.partition(".")[0] for host in hosts if host[:1].isalpha() and re.search(r"\d", host.partition(".")[0])
    }
    users = {match["user"] or "" for _, text in texts for match in _HOME.finditer(text)}
    with contextlib.suppress(OSError, KeyError):
        users.add(getpass.getuser())
    names = dict.fromkeys(users.difference(_NOBODYS), "USER")
    names |= {host: f"host-{n}" for n, host in enumerate(sorted(hosts.difference(_NOBODYS)), 1)}
    words = re.compile(
        "|".join(
            rf"(?<![A-Za-z0-9]){re.escape(name)}(?![A-Za-z0-9(]|\.py\b)"
            for name in sorted(names, key=len, reverse=True)
        )
        or "(?!)"
    )
    home = os.path.expanduser("~")

    def clean(text: str) -> str:
        text = text.replace(f"{home}/", "~/") if len(home) > 1 and text.startswith(home) else text
        return words.sub(lambda match: names[match[0]], _HOME.sub("~", text))

    cleaned = {text: clean(text) for _, text in texts}
    return msgspec.convert(_mapped(content, cleaned.__getitem__), Capture)


def _is_an_address(text: str) -> bool:
    with contextlib.suppress(ValueError):
        address = ipaddress.ip_address(text)
        return not (address.is_loopback or address.is_unspecified) and bool(re.search(r"\d", text))
    return False


def _texts(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, str) and key not in _NOT_TEXT:
        yield key, value
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from _texts(item, name)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item, key)


def _mapped(value: Any, clean: Callable[[str], str], key: str = "") -> Any:
    if isinstance(value, str):
        return value if key in _NOT_TEXT else clean(value)
    if isinstance(value, dict):
        return {name: _mapped(item, clean, name) for name, item in value.items()}
    return [_mapped(item, clean, key) for item in value] if isinstance(value, list | tuple) else value
