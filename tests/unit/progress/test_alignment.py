"""Who has entered what the others have not, from counters alone."""

from evidence_builder import counter, group, rank

from flightrec.evidence.records import Channel
from flightrec.progress import align, current_ranks

PAIR = group([0, 1])


def waits_of(*processes):
    """Returns each wait as its rank, its number and its absent ranks."""
    waits = align({process.rank: process for process in processes})
    return [(wait.rank, wait.seq, wait.absent) for wait in waits]


def test_a_rank_waits_for_the_member_that_has_entered_less():
    assert waits_of(rank(0, counter(PAIR, 7, 6)), rank(1, counter(PAIR, 6, 6))) == [(0, 7, {1})]


def test_a_stale_counter_shows_no_wait_in_a_call_that_all_have_entered():
    stale = counter(PAIR, 7, 2, age_s=30)

    assert waits_of(rank(0, stale), rank(1, stale)) == []


def test_a_member_with_no_ring_is_unseen_and_not_absent():
    [wait] = align({0: rank(0, counter(PAIR, 7, 6)), 1: rank(1)})

    assert wait.unseen == {1}
    assert not wait.absent


def test_the_first_send_that_has_no_receive_is_the_one_that_waits():
    sender = rank(0, Channel(PAIR, "send", 5, peer=1))
    receiver = rank(1, Channel(PAIR, "recv", 3, peer=0))

    assert waits_of(sender, receiver) == [(0, 4, {1})]


def test_a_receive_from_any_source_matches_a_send():
    sender = rank(0, Channel(PAIR, "send", 1, peer=1))
    receiver = rank(1, Channel(PAIR, "recv", 1))

    assert waits_of(sender, receiver) == []


def test_a_living_process_takes_the_place_of_a_dead_one_with_its_number():
    living = rank(0, pid=5)

    assert current_ranks([living, rank(0, pid=6, state="exited")]) == ({0: living}, set())
