"""Dumps with batches, in the shapes that ProcessGroupNCCL.cpp records them, and Gloo's entries that retire late."""

import json
import pickle

import pytest
from harness import culprits, verdict_of, waiters

SIZE = 4
GROUPS = {"0": "default_pg", "1": "pipeline", "2": "data"}
DEFAULT, PIPELINE, DATA = range(3)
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


class Recorder:
    """One rank's Flight Recorder. Every group has all the ranks, unless `data_ranks` is changed."""

    def __init__(self, rank, release, only_active, as_json):
        self.rank = rank
        self.release = release
        self.only_active = only_active
        self.as_json = as_json
        self.backend = "nccl"
        self.data_ranks = list(range(SIZE))
        self.entries = []
        self.collectives = [0] * len(GROUPS)
        self.transfers = [0] * len(GROUPS)
        self.status = {}

    def collective(self, op="all_reduce", *, group=DEFAULT, done=True):
        self.collectives[group] += 1
        self._record(op, group, done=done)
        self._enqueue(group, self.collectives[group], done)

    def batch(self, *, send=(), recv=(), group=PIPELINE, done=True, closed=True):
        counters = self.transfers if self.release == "new" else self.collectives
        counters[group] += 1
        names = [f"send {self.rank}->{peer}" for peer in send]
        names += [f"recv {self.rank}<-{peer}" for peer in recv]
        for name in names:
            self._record(name, group, done=False, p2p=True, caller="batch_isend_irecv")
        if closed:
            self._record("coalesced", group, done=done, sizes=[])
            self._enqueue(group, counters[group], done)

    def irecv(self, peer, *, done):
        counters = self.collectives if self.release == "2.3" else self.transfers
        counters[PIPELINE] += 1
        self._record(f"recv {self.rank}<-{peer}", PIPELINE, done=done, p2p=True)
        self._enqueue(PIPELINE, counters[PIPELINE], done)

    def uneven_all_gather(self, *, done=True, closed=True):
        self.collectives[DEFAULT] += 1
        if self.release == "new":
            for _ in range(SIZE):
                self._record("_broadcast_oop", DEFAULT, done=False)
        if closed:
            name = "ALLGATHER_coalesced" if self.release == "new" else "coalesced"
            self._record(name, DEFAULT, done=done, sizes=[])
            self._enqueue(DEFAULT, self.collectives[DEFAULT], done)

    def _enqueue(self, group, number, done):
        row = self.status.setdefault(str(group), {"last_completed_collective": -1})
        row["last_enqueued_collective"] = number
        if done:
            row["last_completed_collective"] = number

    def _record(self, name, group, *, done, p2p=False, sizes=([4],), caller="step"):
        entry = {
            "record_id": len(self.entries),
            "pg_id": group,
            "process_group": (str(group), GROUPS[str(group)]),
            "profiling_name": f"{self.backend}:{name}",
            "input_sizes": list(sizes),
            "state": "completed" if done and self.backend != "gloo" else "scheduled",
            "retired": done,
        }
        if self.release == "2.3":
            entry["seq_id"] = self.collectives[group]
        else:
            entry["collective_seq_id"] = self.collectives[group]
            entry["p2p_seq_id"] = self.transfers[group]
            entry["is_p2p"] = p2p
        if not self.as_json:
            entry["frames"] = [{"name": caller, "filename": "/job/train.py", "line": 7}]
        self.entries.append(entry)

    def dump(self, ring_size):
        entries = self.entries[-ring_size:]
        if self.only_active:
            entries = [entry for entry in entries if entry["state"] != "completed"]
        everyone = str(list(range(SIZE)))
        config = {name: {"desc": desc, "ranks": everyone} for name, desc in GROUPS.items()}
        config[str(DATA)]["ranks"] = str(self.data_ranks)
        content = {
            "version": "2.10",
            "pg_config": config,
            "pg_status": self.status if self.release == "new" else {},
            "entries": entries,
        }
        return json.dumps(content).encode() if self.as_json else pickle.dumps(content, 2)


@pytest.fixture(params=FORMS)
def ranks(request):
    return [Recorder(rank, *FORMS[request.param]) for rank in range(SIZE)]


@pytest.fixture
def gloo_ranks():
    recorders = [Recorder(rank, "new", False, False) for rank in range(SIZE)]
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


def outcome(verdict):
    return verdict["kind"], [*culprits(verdict)]


def forward(ranks, steps=3):
    """The first and the last stage issue half as many batches as those between."""
    for _ in range(steps):
        for stage in ranks:
            if stage.rank > 0:
                stage.batch(recv=[stage.rank - 1])
            if stage.rank < SIZE - 1:
                stage.batch(send=[stage.rank + 1])


def stall_at(ranks, culprit):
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
