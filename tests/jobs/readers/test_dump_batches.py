"""Dumps with batches of transfers or collectives, and with Gloo's entries that retire late."""

import pytest
from file_verdicts import outcome
from harness import verdict_of, waiters
from made_recorder import DATA, DEFAULT, PIPELINE, SIZE, Recorder

# The release of torch, whether the dump holds active entries only, and whether it is JSON, which has no frames.
FORMS = {
    "2.3": ("2.3", False, False),
    "2.4": ("2.4", False, False),
    "2.4, active only, JSON": ("2.4", True, True),
    "new": ("new", False, False),
    "new, JSON": ("new", False, True),
    "new, active only": ("new", True, False),
    "new, active only, JSON": ("new", True, True),
}


@pytest.fixture(params=FORMS)
def ranks(request):
    return [Recorder(rank, *FORMS[request.param]) for rank in range(SIZE)]


@pytest.fixture
def gloo_ranks():
    recorders = [Recorder(rank, "new", only_active=False, as_json=False) for rank in range(SIZE)]
    for recorder in recorders:
        recorder.backend = "gloo"
        recorder.collective()
    return recorders


@pytest.fixture
def judge(tmp_path):
    def judge(recorders, ring_size=2000):
        for recorder in recorders:
            (tmp_path / f"trace_{recorder.rank}").write_bytes(recorder.dump(ring_size))
        return verdict_of(tmp_path)

    return judge


def forward(ranks, steps=3):
    """Runs a pipeline. The first and the last stage issue half as many batches as those between."""
    for _ in range(steps):
        for stage in ranks:
            if stage.rank > 0:
                stage.batch(recv=[stage.rank - 1])
            if stage.rank < SIZE - 1:
                stage.batch(send=[stage.rank + 1])


def stall_at(ranks, culprit):
    """Leaves the earlier stages waiting to send, and the later ones waiting to receive."""
    for stage in ranks[:culprit]:
        stage.batch(send=[stage.rank + 1], done=False)
    for stage in ranks[culprit + 1 :]:
        stage.batch(recv=[stage.rank - 1], done=False)


@pytest.mark.parametrize("steps", [3, 400], ids=["short", "longer than what is kept"])
def test_a_healthy_pipeline_is_no_hang(ranks, judge, steps):
    forward(ranks, steps)

    assert outcome(judge(ranks)) == ("healthy", [])


def test_a_healthy_pipeline_with_collectives_in_its_own_group_is_no_hang(ranks, judge):
    for _ in range(3):
        forward(ranks)
        for stage in ranks:
            stage.collective(group=PIPELINE)

    assert outcome(judge(ranks)) == ("healthy", [])


@pytest.mark.parametrize("ring_size", [7, 8, 9])
def test_a_batch_that_the_rings_start_has_cut_is_no_collective(ranks, judge, ring_size):
    for stage in ranks:
        stage.collective(group=PIPELINE)
        for _ in range(5 + stage.rank):
            stage.batch(send=[stage.rank ^ 1], recv=[stage.rank ^ 1])

    assert outcome(judge(ranks, ring_size)) == ("healthy", [])


@pytest.mark.parametrize("steps", [3, 700], ids=["short", "longer than the ring"])
@pytest.mark.parametrize("culprit", range(SIZE))
def test_the_stage_that_stopped_is_named(ranks, judge, culprit, steps):
    forward(ranks, steps)
    stall_at(ranks, culprit)

    assert outcome(judge(ranks)) == ("hang", [culprit])


def test_the_others_wait_in_their_sends_and_receives(ranks, judge):
    forward(ranks)
    stall_at(ranks, 2)

    assert waiters(judge(ranks)) == {("send", 0), ("send", 1), ("recv", 3)}


def test_what_the_cpu_has_queued_behind_a_batch_does_not_hide_the_culprit(ranks, judge):
    forward(ranks)
    stall_at(ranks, 3)
    for stage in ranks[:3]:
        stage.batch(send=[(stage.rank + 1) % 3], recv=[(stage.rank - 1) % 3], done=False)
        stage.data_ranks = [0, 1, 2]
        for _ in range(600):
            stage.collective(group=DATA, done=False)

    assert outcome(judge(ranks)) == ("hang", [3])


def test_batches_of_several_groups_are_kept_apart(ranks, judge):
    for stage in ranks:
        stage.batch(send=[stage.rank ^ 1], recv=[stage.rank ^ 1], group=DATA)
    ranks[0].batch(recv=[1], done=False)
    ranks[0].batch(send=[2], group=DATA)
    ranks[2].batch(recv=[0], group=DATA)

    assert outcome(judge(ranks)) == ("hang", [1])


def test_a_peer_that_has_done_its_part_of_an_open_batch_is_not_named(ranks, judge):
    forward(ranks)
    ranks[0].batch(send=[1])
    ranks[1].batch(recv=[0], send=[2], done=False)
    ranks[3].batch(recv=[2], done=False)

    assert outcome(judge(ranks)) == ("hang", [2])


def test_nobody_is_named_where_either_peer_of_a_batch_may_be_the_one(ranks, judge):
    forward(ranks)
    ranks[1].batch(send=[2])
    ranks[2].batch(recv=[1], send=[3], done=False)

    assert outcome(judge(ranks)) == ("hang", [])


def test_a_stage_without_a_dump_puts_the_blame_on_no_other(ranks, judge):
    forward(ranks)
    stall_at(ranks, 2)
    del ranks[2]

    assert outcome(judge(ranks)) in [("hang", []), ("hang", [2])]


def test_a_batch_with_no_closing_entry_yet_has_not_been_launched(ranks, judge):
    forward(ranks)
    ranks[2].batch(recv=[1], send=[3], closed=False)
    assert outcome(judge(ranks)) == ("healthy", [])

    stall_at(ranks, 2)
    assert outcome(judge(ranks)) == ("hang", [2])


def test_an_open_batch_whose_members_have_left_the_ring_still_holds_its_rank(ranks, judge):
    forward(ranks)
    ranks[0].batch(send=[1], done=False)
    ranks[1].batch(send=[2], done=False)
    ranks[1].batch(recv=[0], done=False)

    assert outcome(judge(ranks, ring_size=3)) == ("hang", [])


@pytest.mark.parametrize("form", [form for form in FORMS if form != "2.4, active only, JSON"])
def test_an_irecv_of_its_own_stays_open_among_batches(judge, form):
    ranks = [Recorder(rank, *FORMS[form]) for rank in range(SIZE)]
    forward(ranks)
    ranks[3].irecv(2, done=False)

    assert outcome(judge(ranks)) == ("hang", [2])


def test_an_irecv_stays_open_when_a_later_one_has_completed(ranks, judge):
    ranks[1].irecv(2, done=False)
    ranks[1].irecv(0, done=True)

    assert outcome(judge(ranks)) == ("hang", [2])


@pytest.mark.parametrize("group", [DEFAULT, PIPELINE], ids=["another group", "the same group"])
def test_a_stage_that_misses_a_collective_after_its_batches_is_named(ranks, judge, group):
    for stage in ranks:
        stage.collective(group=group)
    for stage in ranks:
        for _ in range(2 + stage.rank):
            stage.batch(send=[stage.rank ^ 1], recv=[stage.rank ^ 1])
        if stage.rank != 2:
            stage.collective(group=group, done=False)

    verdict = judge(ranks)

    assert outcome(verdict) == ("hang", [2])
    assert waiters(verdict) == {("all_reduce", 0, 1, 3)}


@pytest.mark.parametrize("steps", [3, 200], ids=["short", "longer than what is kept"])
def test_coalesced_collectives_take_their_closing_entrys_state(ranks, judge, steps):
    for rank in ranks:
        for _ in range(steps):
            rank.uneven_all_gather()
    assert outcome(judge(ranks)) == ("healthy", [])

    for rank in ranks:
        is_stuck = rank.rank == 1
        if not is_stuck or rank.release == "new":
            rank.uneven_all_gather(done=False, closed=not is_stuck)
    assert outcome(judge(ranks)) == ("hang", [1])


def test_a_gloo_call_that_a_peer_has_finished_is_not_open(gloo_ranks, judge):
    for rank in gloo_ranks:
        rank.collective(done=rank.rank != 1)

    assert outcome(judge(gloo_ranks)) == ("healthy", [])


def test_a_gloo_rank_that_had_just_finished_a_call_is_not_blamed_for_being_behind(gloo_ranks, judge):
    for rank in gloo_ranks:
        rank.collective(done=rank.rank != 1)
        if rank.rank != 1:
            rank.collective(done=False)

    verdict = judge(gloo_ranks)

    assert (verdict["confidence"], verdict["culprits"]) == ("low", [])


def test_a_gloo_broadcast_that_a_peer_has_finished_is_no_certain_hang(gloo_ranks, judge):
    for rank in gloo_ranks:
        rank.collective("broadcast", done=rank.rank == 0)

    verdict = judge(gloo_ranks)

    assert (verdict["confidence"], verdict["culprits"]) == ("low", [])


def test_a_gloo_call_that_retires_late_does_not_hide_the_next_one(gloo_ranks, judge):
    for rank in gloo_ranks:
        rank.collective(done=rank.rank != 0)
        if rank.rank != 2:
            rank.collective(done=False)

    verdict = judge(gloo_ranks)

    assert (outcome(verdict), waiters(verdict)) == (("hang", [2]), {("all_reduce", 0, 1, 3)})


def test_a_gloo_rank_that_finished_another_op_is_still_named(gloo_ranks, judge):
    for rank in gloo_ranks:
        is_odd = rank.rank == 3
        rank.collective("broadcast" if is_odd else "all_reduce", done=is_odd)

    assert outcome(judge(gloo_ranks)) == ("hang", [3])
