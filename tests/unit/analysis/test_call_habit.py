"""Which of two histories has left the order that both had kept. Each letter stands for a call on a line of its own."""

import pytest

from flightrec.analysis.view.call_habit import find_departures
from flightrec.analysis.view.history import CallSignature


def history(letters, sizes=None):
    calls = {}
    for seq, letter in enumerate(letters, start=1):
        operands = f" of {sizes[seq - 1]}" if sizes else ""
        calls[seq] = CallSignature(letter.lower(), operands, lines=(("train.py", ord(letter)),), site=None)
    return calls


def departed(*histories):
    """Returns the index of each history that has departed, with the number at which it did."""
    found = []
    for departure in find_departures(histories):
        found += [(index, departure.seq) for index, own in enumerate(histories) if departure.is_of(own)]
    return found


@pytest.mark.parametrize(
    ("shared", "usual", "odd"),
    [
        ("ababab", "a", "x"),
        ("ababa", "b", "a"),
        ("aaaa", "a", "x"),
        # In these, every third step ends with a call that logs.
        ("aaalaaalaaa", "l", "a"),
        ("aaalaaalaa", "a", "l"),
    ],
)
def test_the_side_with_another_call_than_the_usual_one_has_departed(shared, usual, odd):
    assert departed(history(shared + usual), history(shared + odd)) == [(1, len(shared) + 1)]


@pytest.mark.parametrize(
    ("shared", "one", "other"),
    [
        ("", "a", "b"),
        ("aba", "b", "x"),
        ("ababab", "x", "y"),
        # One epoch does not show whether the second has as many steps.
        ("aaaaeaaa", "a", "e"),
    ],
)
def test_nobody_has_departed_where_there_is_no_habit_or_both_have_left_it(shared, one, other):
    assert departed(history(shared + one), history(shared + other)) == []


def test_another_size_is_a_departure_only_if_the_size_was_always_the_same():
    assert departed(history("aaaaa", [8, 8, 8, 8, 8]), history("aaaaa", [8, 8, 8, 8, 5])) == [(1, 5)]
    assert departed(history("aaaaa", [8, 3, 6, 7, 8]), history("aaaaa", [8, 3, 6, 7, 5])) == []


def test_a_call_that_each_rank_makes_from_its_own_line_hides_no_later_departure():
    assert departed(history("abababa"), history("aBaBaBx")) == [(1, 7)]


def test_a_departure_lasts_only_while_the_other_side_keeps_its_habit():
    (lasting,) = find_departures([history("abababab"), history("abababAx")])
    (ended,) = find_departures([history("abababax"), history("abababAb")])

    assert lasting.lasts_until(8)
    assert not ended.lasts_until(8)
