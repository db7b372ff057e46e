"""Who gets to talk to the collector, and what becomes of a bad message."""

import contextlib
import socket

import pytest
import zmq
from harness import DEADLINE_S, python, tcp_ports, wait_until
from hypothesis import given
from hypothesis import strategies as st

from flightrec.transport import MAX_MESSAGE_BYTES, Collect, CollectorHeartbeat, decode, encode
from flightrec.transport.keys import keys_of
from flightrec.transport.link import Client, Server, tcp_address

KEYS = keys_of("the job's secret")


@pytest.fixture
def server():
    with contextlib.closing(Server(None)) as server:
        server.listen("127.0.0.1", 0, KEYS)
        yield server


@contextlib.contextmanager
def dealer(address, **options):
    with zmq.Context() as context, context.socket(zmq.DEALER) as link:
        for name, value in {"linger": 0, **options}.items():
            setattr(link, name, value)
        link.connect(address)
        yield link


def curve(server_key, public, secret):
    return {"curve_serverkey": server_key, "curve_publickey": public, "curve_secretkey": secret}


OTHER = keys_of("another secret")
STRANGERS = {
    "another job's keys": curve(OTHER.server_public, OTHER.client_public, OTHER.client_secret),
    "the server's public key, and a pair of its own": curve(KEYS.server_public, *zmq.curve_keypair()),
}
INTRUSION = encode(CollectorHeartbeat("stranger", "", 0))


def heard_after_a_refusal(server):
    """All that the server takes in, up to the message of a member that comes after the stranger."""
    heard = []
    wait_until(lambda: heard.extend(server.received()) or server.refused, "the refusal")
    with contextlib.closing(Client(tcp_address("127.0.0.1", server.port), KEYS)) as member:
        member.send(Collect())
        wait_until(lambda: heard.extend(server.received()) or heard, "the member's message")
    return [message for _, message in heard]


@pytest.mark.parametrize("stranger", STRANGERS)
def test_a_peer_with_a_wrong_key_is_refused(server, stranger):
    with dealer(tcp_address("127.0.0.1", server.port), **STRANGERS[stranger]) as link:
        with contextlib.suppress(zmq.Again):  # It was refused already.
            link.send(INTRUSION, zmq.NOBLOCK)

        assert heard_after_a_refusal(server) == [Collect()]


@contextlib.contextmanager
def intrusion_with_no_key(port):
    """ZMTP by hand. libzmq would see that the server wants CURVE, and might hang up before the server has judged it."""
    greeting = (b"\xff" + bytes(8) + b"\x7f\x03\x00NULL").ljust(64, b"\0")
    ready, answer = b"\x05READY\x0bSocket-Type\0\0\0\x06DEALER", b""
    with socket.create_connection(("127.0.0.1", port), DEADLINE_S) as link:
        link.sendall(greeting + bytes([4, len(ready)]) + ready)
        with contextlib.suppress(ConnectionError):
            while b"READY" not in answer and (more := link.recv(4096)):
                answer += more
            link.sendall(bytes([0, len(INTRUSION)]) + INTRUSION)
        yield


def test_a_peer_with_no_key_is_refused(server):
    with zmq.Context() as context, context.socket(zmq.ROUTER) as unguarded:
        with intrusion_with_no_key(unguarded.bind_to_random_port("tcp://127.0.0.1")):
            wait_until(lambda: unguarded.poll(0), "a server with no keys to take the message")
        assert unguarded.recv_multipart()[-1] == INTRUSION

    with intrusion_with_no_key(server.port):
        assert heard_after_a_refusal(server) == [Collect()]


def test_bad_messages_are_dropped_and_counted(server):
    keys, heard = curve(KEYS.server_public, KEYS.client_public, KEYS.client_secret), []
    too_large = encode(CollectorHeartbeat("x" * MAX_MESSAGE_BYTES, "", 0))
    wrong_type = encode(CollectorHeartbeat("", "", "noon"))

    with dealer(tcp_address("127.0.0.1", server.port), **keys) as link:
        for frames in ([b""], [b"\xc1"], [wrong_type], [too_large], [encode(Collect())] * 2, [encode(Collect())]):
            link.send_multipart(frames)
        wait_until(lambda: heard.extend(server.received()) or heard, "the good message", 60)

    assert ([message for _, message in heard], server.dropped) == ([Collect()], 5)


@given(st.data())
def test_no_damage_to_a_message_raises(data):
    frame = bytearray(encode(CollectorHeartbeat("collector", "host", 1.5, True)))
    for at in data.draw(st.lists(st.integers(0, len(frame) - 1), max_size=4)):
        frame[at] = data.draw(st.integers(0, 255))

    message = decode(bytes(frame[: data.draw(st.integers(0, len(frame)))]))

    assert message is None or isinstance(message, CollectorHeartbeat)


def test_on_one_node_nothing_listens_on_tcp_and_bad_messages_only_get_counted(lab):
    job = lab.run(python("import os, time\nwhile not os.path.exists('go'): time.sleep(0.02)"), "--job", "shared")
    job.until(lambda: list(job.out.glob("shared/.live/beat")), "the board")
    job.daemon("collector")
    job.until((job.runtime() / "collector.sock").exists, "the collector's socket")

    with (
        dealer(f"ipc://{job.runtime()}/collector.sock") as link,
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as raw,
    ):
        link.send(b"not a message")
        raw.connect(str(job.runtime() / "agent.sock"))
        raw.send(b"{neither}")
        job.prints("dropped a bad message")
    job.until(lambda: lab.collect() and "dropped: 2" in (job.incidents()[-1] / "report.txt").read_text(), "the count")

    assert not tcp_ports(job.daemon("agent")) | tcp_ports(job.daemon("collector")) | tcp_ports(job.process)
    job.release()
    assert job.wait() == 0
