"""What the job's own processes tell the agent, over a socket in the runtime folder."""

import contextlib
import selectors
import socket
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import msgspec

from flightrec.evidence.records import Chain, Rank
from flightrec.hooks import AGENT_SOCKET, SIGNAL_REPORT, node
from flightrec.runtime import Runtime

_LARGEST_MESSAGE = 1 << 18
_CREDENTIALS = struct.Struct("3i")

_ReportKind = Literal["dying", "glance", "note", "survived", "warned"]


class Hello(msgspec.Struct, tag="hello"):
    started: int
    parent: int
    rank: Rank
    world_size: Rank
    attempt: int = 0
    presumed: int = 0


class Uncaught(msgspec.Struct, tag="exception"):
    started: int
    parent: int
    thread: int
    spawned: bool  # By `mp.spawn`, so it is a rank, though its number may not be known yet.
    chain: Chain


class DumpWanted(msgspec.Struct, tag="dump"):
    pass


class Reaped(msgspec.Struct, tag="reaped"):
    pid: int
    status: int


class Signalled(msgspec.Struct, tag="signalled"):
    target: int  # A pid or a process group.
    signal: int


@dataclass(frozen=True)
class SignalReport:
    """`struct report` in the crash handler."""

    kind: _ReportKind
    signal: int
    code: int
    thread: int
    sender: int
    parent: int
    exiting: bool
    address: int | None


_Json = Hello | DumpWanted | Uncaught | Reaped | Signalled
_KINDS: dict[int, _ReportKind] = {
    ord("D"): "dying",
    ord("G"): "glance",
    ord("N"): "note",
    ord("S"): "survived",
    ord("W"): "warned",
}
_DECODER: msgspec.json.Decoder[_Json] = msgspec.json.Decoder(_Json)


@dataclass(frozen=True)
class Letter:
    pid: int
    message: _Json | SignalReport
    link: socket.socket  # A sender that waits is let go by closing this.


def listen(runtime: Runtime) -> socket.socket:
    """For an agent that takes a dead one's place. The first is handed the listener that came with the folder."""
    (runtime.path / AGENT_SOCKET).unlink(missing_ok=True)
    return socket.socket(fileno=node.listen(str(runtime.path)).detach())


class Inbox:
    def __init__(self, listener: socket.socket) -> None:
        self._listener = listener
        self._listener.setblocking(False)
        self.dropped = 0
        self._links: list[socket.socket] = []
        self._selector = selectors.EpollSelector()
        self._selector.register(listener, selectors.EVENT_READ)

    def listen_on(self, listener: socket.socket) -> None:
        """In place of one whose file has been removed."""
        self._selector.unregister(self._listener)
        self._listener.close()
        self._listener = listener
        self._listener.setblocking(False)
        self._selector.register(listener, selectors.EVENT_READ)

    def fileno(self) -> int:
        return self._selector.fileno()

    def letters(self) -> Iterator[Letter]:
        """In the order in which they were sent."""
        with contextlib.suppress(OSError):
            for _ in range(256):
                self._links.append(self._listener.accept()[0])
                self._selector.register(self._links[-1], selectors.EVENT_READ)
        for link in list(self._links):
            try:
                data = link.recv(_LARGEST_MESSAGE, socket.MSG_DONTWAIT)
            except BlockingIOError:
                continue
            except OSError:
                data = b""
            self._links.remove(link)
            self._selector.unregister(link)
            if (message := _decode(data)) is None:
                self.dropped += bool(data)
                link.close()
                continue
            pid = _CREDENTIALS.unpack(link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))[0]
            yield Letter(pid, message, link)


def _decode(data: bytes) -> _Json | SignalReport | None:
    try:
        if data.startswith(b"{"):
            return _DECODER.decode(data)
        kind, signal, code, thread, sender, parent, exiting, has_address, address = struct.unpack(SIGNAL_REPORT, data)
        return SignalReport(
            _KINDS[kind], signal, code, thread, sender, parent, bool(exiting), address if has_address else None
        )
    except (ValueError, KeyError, struct.error, msgspec.MsgspecError):
        return None
