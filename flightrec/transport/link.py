"""The two ends of the ZeroMQ link. No call here blocks, except to wait for as long as it was told.

On one node the link is a Unix socket in a private folder. Over TCP it is always CURVE, with keys from the job's secret.
"""

import contextlib
import errno
import resource
import socket
from collections.abc import Iterable, Iterator
from typing import Any

import zmq
from zmq.utils.monitor import recv_monitor_message

from flightrec.transport.keys import Keys
from flightrec.transport.messages import MAX_MESSAGE_BYTES, Decoder, Message, encode

_QUEUED_MESSAGES = 256
_LINGER_MS = 500
_MOST_AT_ONCE = 4096  # A flood must not starve the caller's timers.
_AT_ONCE, _AT_ONCE_AND_MORE = int(zmq.NOBLOCK), int(zmq.NOBLOCK | zmq.SNDMORE)  # pyzmq's enums cost more than a send.
_READABLE = int(zmq.POLLIN)
# A peer that hangs up before it is judged is not counted: a port probe says nothing about anyone's secret.
_REFUSALS = zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_HANDSHAKE_FAILED_AUTH


def tcp_address(host: str, port: int) -> str:
    return f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}"


class _End:
    def __init__(self) -> None:
        self._context = zmq.Context()
        self._sockets: list[zmq.Socket[bytes]] = []
        self._decoder = Decoder()
        self.dropped = 0  # Messages that were too large, or not valid.

    def wait(self, seconds: float, *others: int) -> bool:
        """Until there is something to read, or the time is up. Returns whether one of the `others` has anything."""
        poll: Any = zmq.zmq_poll  # Its annotations leave descriptors out.
        ready = poll([(source, _READABLE) for source in (*self._sockets, *others)], max(0, round(seconds * 1000)))
        return any(source in others for source, _ in ready)

    def close(self, *, flush: bool = True) -> None:
        self._context.destroy(linger=_LINGER_MS if flush else 0)

    def _socket(self, kind: int) -> "zmq.Socket[bytes]":
        made = self._context.socket(kind)
        made.maxmsgsize = 2 * MAX_MESSAGE_BYTES  # Past this, libzmq hangs up without a word.
        if kind == zmq.ROUTER:
            made.router_mandatory = True
        made.sndhwm = made.rcvhwm = _QUEUED_MESSAGES
        return made

    def _valid(self, frames: list[bytes]) -> Message | None:
        message = self._decoder.decode(frames[0]) if len(frames) == 1 else None
        self.dropped += message is None
        return message


def _send(link: "zmq.Socket[bytes]", *frames: bytes) -> None:
    # A peer that does not read loses messages. Whoever awaits one has a deadline.
    try:
        for frame in frames[:-1]:
            link.send(frame, _AT_ONCE_AND_MORE)
        link.send(frames[-1], _AT_ONCE)
    except zmq.Again:
        pass


def _arrivals(link: "zmq.Socket[bytes]") -> Iterator[list[bytes]]:
    for _ in range(_MOST_AT_ONCE):
        try:
            frames = [link.recv(_AT_ONCE, copy=False)]
        except zmq.Again:
            return
        while frames[-1].more:
            frames.append(link.recv(_AT_ONCE, copy=False))
        yield [frame.bytes for frame in frames]


class Server(_End):
    """The collector's end. A peer is known by the socket that it came in at, and its id there."""

    def __init__(self, address: str | None) -> None:
        super().__init__()
        self._authenticator: Any = None
        self._monitor: zmq.Socket[bytes] | None = None
        self.refused = 0  # Handshakes with no key, or a wrong one.
        self.port = 0
        self.hung_up: set[bytes] = set()  # Peers whose connections were found closed. A cut link stays open.
        if address is not None:
            self._sockets.append(self._socket(zmq.ROUTER))
            self._sockets[0].bind(address)

    def bind_again(self, address: str) -> None:
        """For a Unix socket whose file has been removed. Its connections stay."""
        with contextlib.suppress(zmq.ZMQError):
            self._sockets[0].bind(address)

    def listen(self, host: str, port: int, keys: Keys) -> None:
        """Opens the TCP side. An empty host is every interface, and port 0 is any."""
        self._authenticate(keys)
        _raise_descriptor_limit()
        link = self._socket(zmq.ROUTER)
        link.curve_secretkey, link.curve_server, link.zap_domain = keys.server_secret, True, b"flightrec"
        link.ipv6 = ":" in host or (not host and socket.has_dualstack_ipv6())
        link.backlog = socket.SOMAXCONN
        link.tcp_keepalive = 1
        monitor = link.get_monitor_socket(_REFUSALS)
        try:
            link.bind(tcp_address(host or "*", port))
        except zmq.ZMQError as error:
            link.disable_monitor()
            for each in (monitor, link):
                each.close(0)
            raise OSError(error.errno or errno.EINVAL, zmq.strerror(error.errno or errno.EINVAL)) from None
        self._sockets.append(link)
        self._monitor, self.port = monitor, int(link.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2])

    def send(self, peer: bytes, message: Message) -> None:
        self.send_to_all([peer], message)

    def send_to_all(self, peers: Iterable[bytes], message: Message) -> None:
        frame = encode(message)
        for peer in peers:
            try:
                _send(self._sockets[peer[0]], peer[1:], frame)
            except zmq.ZMQError:
                self.hung_up.add(peer)

    def received(self) -> Iterator[tuple[bytes, Message]]:
        while self._monitor is not None and self._monitor.poll(0):
            recv_monitor_message(self._monitor)
            self.refused += 1
        for index, link in enumerate(self._sockets):
            for peer, *frames in _arrivals(link):
                if (message := self._valid(frames)) is not None:
                    yield bytes([index]) + peer, message

    def close(self, *, flush: bool = True) -> None:
        if self._authenticator is not None:
            self._authenticator.stop()
        if self._monitor is not None:
            self._sockets[-1].disable_monitor()
        super().close(flush=flush)

    def _authenticate(self, keys: Keys) -> None:
        """CURVE alone admits any client that knows the server's public key. A ZAP handler checks the client's."""
        from zmq.auth.thread import ThreadAuthenticator  # It brings asyncio, which one node never needs.

        if self._authenticator is None:
            self._authenticator = ThreadAuthenticator(self._context)
            self._authenticator.start()
        self._authenticator.configure_curve_callback("flightrec", keys)


class Client(_End):
    """The end of an agent, or of `flightrec collect`."""

    def __init__(self, address: str, keys: Keys | None = None, *, patient: bool = True) -> None:
        """One that is not `patient` drops what it sends while it is not connected."""
        super().__init__()
        link = self._socket(zmq.DEALER)
        link.reconnect_ivl = 25 if keys is None else 250  # libzmq adds the jitter.
        link.reconnect_ivl_max = 250 if keys is None else 2000
        link.immediate = not patient
        link.ipv6 = "[" in address
        if keys is not None:
            link.curve_secretkey, link.curve_publickey = keys.client_secret, keys.client_public
            link.curve_serverkey = keys.server_public
        self._monitor = link.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED) if patient else None
        link.connect(address)
        self._sockets.append(link)

    @property
    def admitted(self) -> bool:
        """Whether a handshake has ever succeeded. Only a patient client knows."""
        return self._monitor is not None and bool(self._monitor.poll(0))

    def send(self, message: Message) -> None:
        _send(self._sockets[0], encode(message))

    def received(self) -> Iterator[Message]:
        for frames in _arrivals(self._sockets[0]):
            if (message := self._valid(frames)) is not None:
                yield message


def _raise_descriptor_limit() -> None:
    """At the usual 1,024, a ROUTER stalls without a word near 1,000 peers."""
    with contextlib.suppress(OSError, ValueError):
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
