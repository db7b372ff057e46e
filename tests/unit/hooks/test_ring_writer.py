"""What the hooks write to a ring: calls, text and call stacks."""

import json
import sys

import pytest

from flightrec.hooks import layout
from flightrec.hooks._callsites import CallSites
from flightrec.hooks._ring import Ring


@pytest.fixture
def ring(tmp_path):
    return Ring(str(tmp_path))


def add_call(ring, seq):
    return ring.add_call(
        seq=seq,
        at_ns=0,
        channel_index=0,
        op_offset=0,
        stack_offset=0,
        thread_id=0,
        root=layout.UNKNOWN,
        tag=0,
        batch=0,
        asynchronous=False,
        operands=b"",
    )


def status_and_seq(ring, stamp):
    offset = layout.CALLS_AT + stamp % layout.MAX_CALLS * layout.CALL.size
    _stamp, status, _torch_seq, seq, *_ = layout.CALL.unpack_from(ring.words, offset)
    return status, seq


def read_text(ring, offset):
    text = ring.words.cast("B")[layout.TEXT_AT + offset :]
    (length,) = layout.TEXT_LENGTH.unpack_from(text)
    after_length = text[layout.TEXT_LENGTH.size :]
    return json.loads(bytes(after_length[:length]))


def test_a_call_is_open_until_it_ends(ring):
    stamp = add_call(ring, seq=7)
    assert status_and_seq(ring, stamp) == (layout.IN_CALL, 7)

    ring.end_call(stamp, layout.RETURNED, torch_seq=9)
    assert status_and_seq(ring, stamp) == (layout.RETURNED, 7)


def test_the_end_of_an_overwritten_call_leaves_the_newer_one_alone(ring):
    oldest = add_call(ring, seq=1)
    for _ in range(layout.MAX_CALLS):
        newest = add_call(ring, seq=2)

    ring.end_call(oldest, layout.RAISED, torch_seq=1)

    assert status_and_seq(ring, newest) == (layout.IN_CALL, 2)


def test_room_for_groups_is_kept_when_other_text_no_longer_fits(ring):
    text = "x" * 100_000
    while ring.add_text(text):
        pass

    assert read_text(ring, ring.add_text(text, essential=True)) == text
    with pytest.raises(OverflowError):
        ring.add_text(text * 3, essential=True)


def test_a_stack_is_stored_once_for_each_line(ring):
    call_sites = CallSites(ring, forget=lambda: None)

    offsets = []
    for _ in range(2):
        offsets.append(call_sites.intern(sys._getframe()))
    from_another_line = call_sites.intern(sys._getframe())

    first, second = offsets
    assert first == second
    assert first != from_another_line
    calls_before, innermost, *_ = read_text(ring, first)
    assert calls_before == 0
    function, file, _line = read_text(ring, innermost)
    assert function == "test_a_stack_is_stored_once_for_each_line"
    assert file == __file__
