"""Who is blamed, and above all who is not."""

import pytest
from evidence_builder import IN_ALL_REDUCE, at, capture, counter, group, rank
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from flightrec.analysis.pipeline import analyze
from flightrec.analysis.view.graph import ends
from flightrec.evidence.frames import folded, site_of
from flightrec.evidence.ranges import ranges
from flightrec.evidence.records import Channel, Fault, Frame, Raised
from flightrec.hooks._groups import runs

WORLD = group(range(4))
NCCL = group(range(4), backend="nccl")


def judge(*processes, **options):
    verdict = analyze(capture(*processes, **options), "confirmed")
    return verdict.cause, [culprit.rank for culprit in verdict.culprits]


def test_with_no_completion_counters_the_rank_behind_is_still_found():
    ranks = [rank(0, counter(WORLD, 6), frames=at(20)), *(rank(r, counter(WORLD, 7)) for r in (1, 2, 3))]

    assert judge(*ranks) == ("blocked", [0])


def test_a_stale_counter_does_not_make_the_laggard_a_waiter():
    laggard = rank(0, counter(WORLD, 6, 2, age_s=30), frames=at(20))

    assert judge(laggard, *(rank(r, counter(WORLD, 7, 6)) for r in (1, 2, 3))) == ("blocked", [0])


def test_when_all_entered_and_none_completed_nobody_is_blamed():
    assert judge(*(rank(r, counter(WORLD, 7, 6)) for r in range(4))) == ("stuck-in-collective", [])


def test_on_a_device_the_cpu_that_queued_least_is_not_the_culprit():
    ranks = [rank(r, counter(NCCL, 300 + 10 * r, 6), frames=at(30)) for r in range(4)]

    assert judge(*ranks) == ("stuck-in-collective", [])


def test_on_a_device_waiters_are_found_by_their_counters_wherever_their_cpus_are():
    waiters = [rank(r, counter(NCCL, 300, 6), frames=at(30)) for r in (0, 1, 2)]
    verdict = analyze(capture(*waiters, rank(3, counter(NCCL, 6, 6))), "confirmed")

    assert [culprit.rank for culprit in verdict.culprits] == [3]
    assert [(waiting.ranks, waiting.seq) for waiting in verdict.waiting] == [((0, 1, 2), 7)]


def test_a_rank_that_waits_for_its_device_with_completion_unknown_is_not_blamed():
    behind = rank(0, counter(NCCL, 6), frames=at(30), native=["cudaStreamSynchronize"])

    assert judge(behind, *(rank(r, counter(NCCL, 9)) for r in (1, 2, 3))) == ("unknown", [])


def test_ranks_that_wait_in_new_group_are_not_blamed_for_being_behind():
    making = at(5, replace(IN_ALL_REDUCE, function="_new_process_group_helper"))
    others = [rank(r, counter(WORLD, 6, 6), frames=making) for r in (1, 2, 3)]

    assert judge(rank(0, counter(WORLD, 7, 6)), *others) == ("unknown", [])


def test_a_rank_that_is_still_importing_is_not_blamed_beside_one_that_is_stuck():
    joining = replace(WORLD, name="", backend="setup")
    importing = rank(2, frames=at(1))
    importing = replace(importing, stacks=(*importing.stacks, *rank(2, frames=at(2)).stacks))
    waiters = [rank(r, counter(joining, 1, 0), op="init_process_group") for r in (0, 1)]

    assert judge(*waiters, importing, rank(3, frames=at(5))) == ("blocked", [3])
    assert judge(*waiters, importing, rank(3, counter(joining, 1, 0), op="init_process_group")) == ("none", [])


def test_a_rank_with_no_ring_is_pointed_at_and_not_blamed():
    verdict = analyze(capture(*(rank(r, counter(WORLD, 7, 6)) for r in (0, 1, 3))), "confirmed")

    assert verdict.culprits == ()
    assert "rank 2 is not recorded" in verdict.summary


def test_a_waiter_that_has_died_is_not_blamed():
    dead = rank(1, counter(WORLD, 7, 6), state="exited", frames=())

    assert judge(rank(0, counter(WORLD, 6, 6)), dead, *(rank(r, counter(WORLD, 7, 6)) for r in (2, 3)))[1] == [0]


def test_a_rank_that_left_early_is_blamed():
    gone = rank(0, counter(WORLD, 6, 6), state="exited", frames=())

    assert judge(gone, *(rank(r, counter(WORLD, 7, 6)) for r in (1, 2, 3))) == ("exited", [0])


def test_an_earlier_attempt_is_ignored():
    old = [rank(r, counter(WORLD, r), state="exited", pid=50 + r) for r in range(4)]
    new = [rank(r, counter(WORLD, 3 - (r == 2), 2), attempt=1) for r in range(4)]

    assert judge(*old, *new)[1] == [2]


def test_duplicate_ranks_are_not_aligned():
    ranks = [rank(r, counter(WORLD, 7, 6)) for r in range(4)]

    assert judge(*ranks, rank(1, counter(WORLD, 2, 2), pid=999)) == ("unknown", [])


def test_an_even_split_over_the_op_blames_nobody():
    ranks = [rank(r, counter(WORLD, 7, 6), op="barrier" if r < 2 else "broadcast") for r in range(4)]

    assert judge(*ranks) == ("collective-mismatch", [])


def test_in_a_cycle_the_minority_is_blamed():
    other = group(range(4), "1")
    odd = rank(0, counter(WORLD, 6, 6), counter(other, 1, 0))

    assert judge(odd, *(rank(r, counter(WORLD, 7, 6), counter(other, 0)) for r in (1, 2, 3))) == ("wait-cycle", [0])


def test_a_standing_irecv_does_not_hide_its_owner_or_blame_its_peer():
    listener = rank(0, Channel(WORLD, "recv", 1, peer=1), counter(WORLD, 6, 6), frames=at(20))

    assert judge(listener, *(rank(r, counter(WORLD, 7, 6)) for r in (1, 2, 3))) == ("blocked", [0])


def test_equal_stacks_are_grouped_with_the_odd_one_first():
    verdict = analyze(capture(*(rank(r, counter(WORLD, 7 - (r == 2), 6)) for r in range(4))), "confirmed")

    assert [equal.ranks for equal in verdict.stacks] == [(2,), (0, 1, 3)]


@st.composite
def stuck_grids(draw):
    """A job of rows and columns, run until the ranks that were made to stick have blocked all they can."""
    rows, columns = draw(st.integers(2, 4)), draw(st.integers(1, 4))
    size = rows * columns
    number = draw(st.permutations(range(size)))
    lines = [number[r * columns : (r + 1) * columns] for r in range(rows)] + [
        number[c::columns] for c in range(columns)
    ]
    groups = [group(members, f"g{index}") for index, members in enumerate(lines)]
    own = {r: [g for g in groups if r in g.ranks()] for r in range(size)}
    stuck_at = draw(st.dictionaries(st.sampled_from(range(size)), st.integers(0, 6), min_size=1, max_size=size - 1))
    entered, done = dict.fromkeys(own, 0), dict.fromkeys(own, 0)
    for _ in range(40):
        for r in own:
            if entered[r] == done[r] != stuck_at.get(r):
                entered[r] += 1
            if entered[r] > done[r] and all(entered[m] >= entered[r] for m in own[r][done[r] % 2].ranks()):
                done[r] += 1
    processes = [
        rank(r, *(counter(own[r][i], (entered[r] + 1 - i) // 2, (done[r] + 1 - i) // 2) for i in (0, 1)), size=size)
        for r in own
    ]
    stuck = {r for r in own if entered[r] == done[r]}
    needed = {m for r in own if r not in stuck for m in own[r][done[r] % 2].ranks() if entered[m] < entered[r]}
    return processes, stuck, stuck & needed


@given(stuck_grids())
def test_exactly_the_stuck_ranks_that_somebody_waits_for_are_blamed(grid):
    processes, _, awaited = grid

    assert set(judge(*processes)[1]) == awaited


@given(stuck_grids(), st.data())
def test_losing_evidence_never_blames_a_waiter(grid, data):
    processes, stuck, _ = grid
    damages = [lambda p: p, lambda p: None, lambda p: replace(p, ring=None), lambda p: replace(p, stacks=())]
    left = filter(None, (data.draw(st.sampled_from(damages))(process) for process in processes))

    assert set(judge(*left)[1]) <= stuck


@given(st.dictionaries(st.integers(0, 7), st.frozensets(st.integers(0, 7), max_size=3)))
def test_the_ends_of_a_graph_are_what_every_member_reaches(edges):
    def reach(start):
        found = {start}
        while more := {b for a in found for b in edges.get(a, ())} - found:
            found |= more
        return frozenset(found)

    nodes = set(edges).union(*edges.values())
    expected = {reach(a) for a in nodes if all(a in reach(b) for b in reach(a))}
    assert set(map(frozenset, ends(edges))) == expected


@given(st.lists(st.integers(0, 40), unique=True))
def test_a_groups_members_keep_their_order_through_ranges(members):
    assert [rank for run in runs(members) for rank in range(*run)] == members


def test_ranks_print_as_ranges():
    assert ranges([7, 0, 1, 2, 3, 4, 5]) == "0-5,7"
    assert ranges([*range(0, 100, 2), 999]).endswith("20,22 and 39 more")
    assert ranges({*range(3, 500, 8)} - {19}) == "3,11,…,499 but 19"


@pytest.mark.parametrize(
    ("files", "site"),
    [
        (
            [
                "/usr/lib/python3.11/socket.py",
                "/env/lib/python3.11/site-packages/requests/api.py",
                "/j/a.py",
                "/j/t.py",
            ],
            2,
        ),
        (["/src/pytorch/torch/nn/modules/module.py", "/tmp/torchinductor_u/ab/c.py", "<eval_with_key>.1", "t.py"], 3),
        (
            ["/e/site-packages/lib/x.py", "/e/site-packages/mine/b.py", "/e/site-packages/mine/cli.py", "/e/bin/train"],
            1,
        ),
        (["/e/site-packages/lib/x.py", "/e/site-packages/mine/b.py", "<frozen runpy>"], 1),
        (["/usr/lib/python3.12/queue.py", "<string>"], 1),
    ],
)
def test_the_site_is_the_innermost_frame_of_the_users_own_code(files, site):
    assert site_of([Frame("f", file, 1) for file in files]).file == files[site]


def test_cxx_names_are_folded():
    assert folded("std::vector<a<b>, c>::at(unsigned long) const") == "std::vector<…>::at"
    assert folded("gloo::(anonymous namespace)::ring(int)") == "gloo::(anonymous namespace)::ring"
    assert folded("pthread_cond_wait@@GLIBC_2.3.2") == "pthread_cond_wait"


def replicas(*processes):
    return capture(*(replace(process, replica=f"train_{process.rank}") for process in processes))


def test_a_wait_across_replicas_names_the_replica_that_it_is_for():
    quorum = group([0, 1], "quorum 1")
    verdict = analyze(replicas(rank(0, counter(quorum, 5, 4)), rank(1, counter(quorum, 4, 4))), "confirmed")

    (waiting,) = verdict.waiting
    assert (waiting.replica, waiting.waits_for, waiting.waits_for_replica) == ("train_0", (0,), "train_1")


def test_the_jobs_own_words_about_ranks_are_not_reworded_for_replicas():
    quorum = group([0, 1], "quorum 1")
    failing = rank(1, counter(quorum, 4, 4))
    chain = (Raised("ValueError", "no"), Raised("TypeError", "tensor must have rank 1"))
    fault = Fault(failing.id, "exception", 1.0, rank=1, exceptions=chain)
    evidence = replace(replicas(rank(0, counter(quorum, 5, 4)), failing), trigger="fault", faults=(fault,))

    verdict = analyze(evidence, "confirmed")

    assert verdict.summary.startswith("Replica train_1 raised ValueError")
    assert verdict.evidence[0] == "It began as TypeError: tensor must have rank 1"
