"""Receives what the job's processes tell the agent, over a socket in the runtime folder.

Each message comes on a connection of its own.
"""

import contextlib
import selectors
import socket
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from flightrec.agent.faults.messages import HookMessage, decode
from flightrec.hooks import AGENT_SOCKET, node
from flightrec.runtime import Runtime

_LARGEST_MESSAGE_BYTES = 1 << 18
_MOST_ACCEPTED_AT_ONCE = 256
_PEER_CREDENTIALS = struct.Struct("3i")  # The pid, the user and the group.


@dataclass(frozen=True)
class Delivery:
    pid: int  # The sender's, as the kernel gives it.
    message: HookMessage
    connection: socket.socket  # A sender that waits is released by closing this.


def listen(runtime: Runtime) -> socket.socket:
    """Returns a new listener on the agent's socket. The first agent needs none: it is handed the folder's own."""
    (runtime.path / AGENT_SOCKET).unlink(missing_ok=True)
    listener = node.listen(str(runtime.path))
    return socket.socket(fileno=listener.detach())


class Inbox:
    def __init__(self, listener: socket.socket) -> None:
        self.dropped = 0  # Messages that were not valid.
        self._connections: list[socket.socket] = []  # Accepted and not yet read, oldest first.
        self._selector = selectors.EpollSelector()
        self._use_listener(listener)

    def replace_listener(self, listener: socket.socket) -> None:
        """Listens on this socket in place of one whose file has been removed."""
        self._selector.unregister(self._listener)
        self._listener.close()
        self._use_listener(listener)

    def fileno(self) -> int:
        """Returns a descriptor that becomes readable when there is something to receive."""
        return self._selector.fileno()

    def receive(self) -> Iterator[Delivery]:
        """Yields the messages that have arrived, in the order in which they were sent."""
        self._accept_connections()
        for connection in list(self._connections):
            data = _receive(connection)
            if data is None:
                continue
            self._connections.remove(connection)
            self._selector.unregister(connection)

            message = decode(data)
            if message is not None:
                yield Delivery(_sender_of(connection), message, connection)
                continue
            if data:
                self.dropped += 1
            connection.close()

    def _use_listener(self, listener: socket.socket) -> None:
        self._listener = listener
        listener.setblocking(False)
        self._selector.register(listener, selectors.EVENT_READ)

    def _accept_connections(self) -> None:
        # `accept` raises once nobody else is waiting.
        with contextlib.suppress(OSError):
            for _ in range(_MOST_ACCEPTED_AT_ONCE):
                connection, _address = self._listener.accept()
                self._connections.append(connection)
                self._selector.register(connection, selectors.EVENT_READ)


def _receive(connection: socket.socket) -> bytes | None:
    """Returns the message, which is empty if the sender has gone without one, or None if it has yet to come."""
    try:
        return connection.recv(_LARGEST_MESSAGE_BYTES, socket.MSG_DONTWAIT)
    except BlockingIOError:
        return None
    except OSError:
        return b""


def _sender_of(connection: socket.socket) -> int:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER_CREDENTIALS.size)
    pid, _, _ = _PEER_CREDENTIALS.unpack(credentials)
    return int(pid)
