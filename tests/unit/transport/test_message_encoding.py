"""A whole message arrives as it was sent, and a damaged one is either dropped or safe to use."""

import msgspec
import pytest
from evidence_builder import laggard_among
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from flightrec.evidence.records import Call, Fault
from flightrec.runtime import Job
from flightrec.transport import (
    CollectorHeartbeat,
    CollectorLeaving,
    Faulted,
    Goodbye,
    Heartbeat,
    NodeCapture,
    decode,
    encode,
)
from flightrec.transport.encoding import Decoder

JOB = Job("job", b"/", None, "report", 1.0)
PROCESS = laggard_among(4).processes[0]
HEARTBEAT = Heartbeat("id", "node", JOB, (PROCESS,))
COLLECTOR_HEARTBEAT = CollectorHeartbeat("collector", "host", 1.5, True)


def messages_with(process):
    """Returns one message of each kind in which an agent's processes travel."""
    goodbye = Goodbye("id", "node", True, (process,))
    return [
        Heartbeat("id", "node", JOB, (process,)),
        NodeCapture(1, (process,), 5.0),
        Faulted(Fault(process.id, "exit", 0.0), process),
        goodbye,
        CollectorLeaving(goodbye, False),
    ]


def kind_of(message):
    return type(message).__name__


def assert_is_dropped_or_valid(frame, sent):
    """Checks that a frame gives nothing, or a message of the same kind that can be used and sent on."""
    decoder = Decoder()
    message = decoder.decode(frame)

    if message is not None:
        assert type(message) is type(sent)
        # Decoding checks each field's type, so a message with a wrong one could not make this round.
        sent_on = encode(message)
        assert encode(decode(sent_on)) == sent_on
    assert decoder.decode(encode(sent)) == sent


@pytest.mark.parametrize("message", [COLLECTOR_HEARTBEAT, *messages_with(PROCESS)], ids=kind_of)
def test_only_the_whole_frame_gives_the_message(message):
    frame = encode(message)

    assert decode(frame) == message
    assert decode(frame + b"\0") is None
    for length in range(len(frame)):
        assert decode(frame[:length]) is None


def test_a_message_with_any_field_of_the_wrong_type_is_dropped():
    fields = msgspec.msgpack.decode(encode(HEARTBEAT))

    for name in ("type", *Heartbeat.__struct_encode_fields__):
        damaged = {**fields, name: [[0.5]]}
        assert decode(msgspec.msgpack.encode(damaged)) is None, name


@pytest.mark.parametrize(
    "ring_fields",
    [
        {"calls": (Call(channel=9, seq=1, op="all_reduce"),)},
        {"calls": (Call(channel=0, seq=1, op="all_reduce", stack=9),)},
        {"ages_s": (1.0,)},
    ],
    ids=["no such channel", "no such stack", "too few ages"],
)
def test_a_message_whose_ring_contradicts_itself_is_dropped(ring_fields):
    process = replace(PROCESS, ring=replace(PROCESS.ring, **ring_fields))

    for message in messages_with(process):
        assert decode(encode(message)) is None, kind_of(message)


@given(noise=st.binary(max_size=64), position=st.integers(0, 400))
def test_a_message_with_noise_in_it_is_dropped_or_valid(noise, position):
    frame = encode(HEARTBEAT)

    assert_is_dropped_or_valid(frame[:position] + noise + frame[position:], HEARTBEAT)


@pytest.mark.parametrize("message", [COLLECTOR_HEARTBEAT, NodeCapture(1, (PROCESS,), 5.0)], ids=kind_of)
@given(data=st.data())
def test_a_message_with_changed_bytes_is_dropped_or_valid(message, data):
    frame = bytearray(encode(message))
    positions = st.integers(0, len(frame) - 1)
    for position in data.draw(st.lists(positions, max_size=4)):
        frame[position] = data.draw(st.integers(0, 255))
    length = data.draw(st.integers(0, len(frame)))

    assert_is_dropped_or_valid(bytes(frame), message)
    assert_is_dropped_or_valid(bytes(frame[:length]), message)


def test_answers_to_one_request_share_their_histories_though_others_come_between():
    decoder = Decoder()

    def history_in_answer_to(request):
        answer = decoder.decode(encode(NodeCapture(request, (PROCESS,), 5.0)))
        return answer.processes[0].ring.calls

    first = history_in_answer_to(1)
    history_in_answer_to(-2)
    decoder.decode(encode(Goodbye("id", "node", True, (PROCESS,))))

    assert history_in_answer_to(1) is first
    assert history_in_answer_to(2) is not first
