"""When the agent may skip a round."""

import pytest

from flightrec.agent.idling import Idling
from flightrec.evidence.records import Process, ProcessId, Ring

RANK_ID = ProcessId(0, "node", 100, 1)
HEALTHY_RANK = Process(RANK_ID, "running", rank=0, ring=Ring())


def after_a_round(ranks=(HEALTHY_RANK,), *, is_busy=False):
    """Returns an `Idling` whose last round was at 100 s, and found the ranks at position 1."""
    idling = Idling()
    idling.note_round(100.0, 1, list(ranks), is_busy=is_busy)
    return idling


def test_rounds_are_skipped_while_the_job_moves_but_not_for_long():
    idling = after_a_round()

    assert idling.may_skip(100.5, position=2)
    assert idling.may_skip(101.25, position=3)
    assert not idling.may_skip(101.75, position=4)


def test_the_start_of_a_stall_is_told_at_once():
    idling = after_a_round()

    assert idling.may_skip(100.25, position=2)
    assert not idling.may_skip(100.5, position=2)


def test_a_stall_that_goes_on_needs_no_round_and_its_end_is_told_at_once():
    idling = after_a_round()
    idling.note_round(102.0, 1, [HEALTHY_RANK], is_busy=False)

    assert idling.may_skip(102.25, position=1)
    assert not idling.may_skip(102.5, position=2)


def test_a_busy_agent_skips_no_round():
    assert not after_a_round(is_busy=True).may_skip(100.25, position=2)


@pytest.mark.parametrize(
    "ranks",
    [
        [],
        [HEALTHY_RANK, Process(RANK_ID, "running", rank=1)],
        [HEALTHY_RANK, Process(RANK_ID, "stopped", rank=1, ring=Ring())],
        [HEALTHY_RANK, Process(RANK_ID, "running", rank=1, ring=Ring(exiting=True))],
    ],
    ids=["no ranks", "no ring", "stopped", "exiting"],
)
def test_no_round_is_skipped_unless_every_rank_runs_normally(ranks):
    assert not after_a_round(ranks).may_skip(100.25, position=2)
