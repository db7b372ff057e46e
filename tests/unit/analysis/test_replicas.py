"""In a job of replicas, a verdict names ranks as the job knows them, and leaves all other words alone."""

import pytest
from evidence_builder import capture, counter, group, rank
from msgspec.structs import replace

from flightrec.analysis import analyze, judge
from flightrec.analysis.wording.rank_names import RankNames
from flightrec.evidence.records import Fault, Raised

QUORUM = group([0, 1], "quorum 1")


def in_replicas(processes, ranks_in_each=1):
    placed = []
    for process in processes:
        replica, number = divmod(process.rank, ranks_in_each)
        placed.append(replace(process, replica=f"train_{replica}", rank_in_replica=number))
    return placed


def second_replica_is_late(quorum=QUORUM):
    processes = [rank(0, counter(quorum, 5, 4)), rank(1, counter(quorum, 4, 4))]
    return capture(*in_replicas(processes))


def names_of(size, ranks_in_each):
    processes = [rank(number) for number in range(size)]
    return RankNames(in_replicas(processes, ranks_in_each))


def test_a_wait_across_replicas_names_the_replica_that_it_is_for():
    verdict = analyze(second_replica_is_late(), "confirmed")

    [waiting] = verdict.waiting
    assert waiting.replica == "train_0"
    assert waiting.waits_for == (0,)
    assert waiting.waits_for_replica == "train_1"


def test_the_collector_also_gets_the_culprit_by_its_flat_number():
    judgement = judge(second_replica_is_late(), "confirmed")

    assert judgement.verdict.culprits[0].rank == 0
    assert judgement.flat_verdict.culprits[0].rank == 1


def test_the_jobs_own_words_about_ranks_are_not_reworded_for_replicas():
    evidence = second_replica_is_late()
    chain = (Raised("ValueError", "no"), Raised("TypeError", "tensor must have rank 1"))
    fault = Fault(evidence.processes[1].id, "exception", 1.0, rank=1, exceptions=chain)

    verdict = analyze(replace(evidence, trigger="fault", faults=(fault,)), "confirmed")

    assert verdict.summary.startswith("Replica train_1 raised ValueError")
    assert verdict.evidence[0] == "It began as TypeError: tensor must have rank 1"


def test_a_groups_name_is_not_reworded_either():
    verdict = analyze(second_replica_is_late(group([0, 1], "peers of rank 0")), "confirmed")

    assert 'of group "peers of rank 0"' in verdict.summary


@pytest.mark.parametrize(
    ("ranks_in_each", "numbers", "name"),
    [
        (1, [2], "replica train_2"),
        (1, [0, 1], "replicas train_0, train_1"),
        (1, range(0, 40, 2), "replicas train_0, train_2, train_4, train_6 and 16 more"),
        (2, [3], "rank 1 of replica train_1"),
        (2, [0, 1, 2], "ranks 0-1 of replica train_0, rank 0 of replica train_1"),
        (1, [0, 99], "ranks 0,99"),
    ],
)
def test_ranks_are_named_by_their_replicas_if_all_have_one(ranks_in_each, numbers, name):
    assert names_of(40, ranks_in_each).ranks(numbers) == name
