"""Who gets to talk to the collector, and what its end of the link does with a bad message."""

import contextlib
import socket

import pytest
import zmq
from harness import DEADLINE_S, wait_until

from flightrec.transport import (
    MAX_MESSAGE_BYTES,
    Client,
    Collect,
    CollectorHeartbeat,
    Dismiss,
    Server,
    encode,
    keys_of,
    tcp_address,
)

LOOPBACK = "127.0.0.1"
KEYS = keys_of("the job's secret")
OTHER_KEYS = keys_of("another secret")
STRANGERS_MESSAGE = encode(CollectorHeartbeat("stranger", "", 0))

# These are from ZMTP 3.0, ZeroMQ's protocol. The greeting offers the mechanism NULL, which has no keys.
GREETING = (b"\xff" + bytes(8) + b"\x7f\x03\x00NULL").ljust(64, b"\0")
READY_COMMAND = b"\x05READY\x0bSocket-Type\0\0\0\x06DEALER"
MESSAGE_FLAG = 0
COMMAND_FLAG = 4


def curve_options(server_key, public_key, secret_key):
    return {"curve_serverkey": server_key, "curve_publickey": public_key, "curve_secretkey": secret_key}


def options_with(keys):
    return curve_options(keys.server_public, keys.client_public, keys.client_secret)


STRANGERS = {
    "another job's keys": options_with(OTHER_KEYS),
    "the server's public key, and a pair of its own": curve_options(KEYS.server_public, *zmq.curve_keypair()),
}


@pytest.fixture
def server():
    with contextlib.closing(Server(None)) as server:
        server.listen(LOOPBACK, 0, KEYS)
        yield server


def member_of(server):
    return contextlib.closing(Client(tcp_address(LOOPBACK, server.port), KEYS))


@contextlib.contextmanager
def bare_socket_to(server, options):
    """Yields a ZeroMQ socket that can send what a `Client` never would."""
    with zmq.Context() as context, context.socket(zmq.DEALER) as link:
        link.linger = 0
        for name, value in options.items():
            setattr(link, name, value)
        link.connect(tcp_address(LOOPBACK, server.port))
        yield link


def zmtp_frame(flag, content):
    return bytes([flag, len(content)]) + content


@contextlib.contextmanager
def message_sent_with_no_key(port):
    """Speaks ZMTP by hand. libzmq would see that the server wants CURVE, and might hang up before it is judged."""
    with socket.create_connection((LOOPBACK, port), DEADLINE_S) as link:
        link.sendall(GREETING + zmtp_frame(COMMAND_FLAG, READY_COMMAND))
        with contextlib.suppress(ConnectionError):
            read_until_ready_or_closed(link)
            link.sendall(zmtp_frame(MESSAGE_FLAG, STRANGERS_MESSAGE))
        yield


def read_until_ready_or_closed(link):
    answer = b""
    while b"READY" not in answer:
        more = link.recv(4096)
        if not more:
            return
        answer += more


def messages_at(server):
    return [message for _, message in server.received()]


def heard_after_a_refusal(server):
    """Returns all that the server takes in, up to the message of a member that comes after the stranger."""
    heard = []

    def has_refused():
        heard.extend(messages_at(server))
        return server.refused

    wait_until(has_refused, "the refusal")
    with member_of(server) as member:
        member.send(Collect())
        heard += wait_until(lambda: messages_at(server), "the member's message")
    return heard


def test_a_member_is_heard_and_gets_an_answer(server):
    with member_of(server) as member:
        member.send(Collect())
        ((peer, question),) = wait_until(lambda: list(server.received()), "the question")
        server.send(peer, Dismiss())
        answers = wait_until(lambda: list(member.received()), "the answer")

        assert question == Collect()
        assert answers == [Dismiss()]
        assert member.admitted


@pytest.mark.parametrize("stranger", STRANGERS)
def test_a_peer_with_a_wrong_key_is_refused(server, stranger):
    with bare_socket_to(server, STRANGERS[stranger]) as link:
        # The send fails if the peer has been refused already.
        with contextlib.suppress(zmq.Again):
            link.send(STRANGERS_MESSAGE, zmq.NOBLOCK)

        assert heard_after_a_refusal(server) == [Collect()]


def test_a_peer_with_no_key_is_refused(server):
    # A server with no keys takes the message, which shows that only the key is wrong with it.
    with zmq.Context() as context, context.socket(zmq.ROUTER) as unguarded:
        port = unguarded.bind_to_random_port(f"tcp://{LOOPBACK}")
        with message_sent_with_no_key(port):
            wait_until(lambda: unguarded.poll(0), "a server with no keys to take the message")
        assert unguarded.recv_multipart()[-1] == STRANGERS_MESSAGE

    with message_sent_with_no_key(server.port):
        assert heard_after_a_refusal(server) == [Collect()]


def test_bad_messages_are_dropped_and_counted(server):
    good = encode(Collect())
    bad_messages = {
        "empty": [b""],
        "not msgpack": [b"\xc1"],
        "a field of the wrong type": [encode(CollectorHeartbeat("", "", "noon"))],
        "too large": [encode(CollectorHeartbeat("x" * MAX_MESSAGE_BYTES, "", 0))],
        "two frames": [good, good],
    }

    with bare_socket_to(server, options_with(KEYS)) as link:
        for frames in bad_messages.values():
            link.send_multipart(frames)
        link.send(good)
        heard = wait_until(lambda: messages_at(server), "the good message", 60)

    assert heard == [Collect()]
    assert server.dropped == len(bad_messages)
