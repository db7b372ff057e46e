"""Seeded properties of the analysis, on simulated tensor x data x pipeline jobs."""

import msgspec
from evidence_builder import capture
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from simulator import FAULTS, Job, simulate

from flightrec.analysis import analyze

LARGEST_VERDICT_BYTES = 16_000

DAMAGES = [
    lambda process: None,
    lambda process: replace(process, ring=None),
    lambda process: replace(process, stacks=()),
    lambda process: replace(process, ring=replace(process.ring, calls=())),
]


@st.composite
def jobs(draw):
    fault = draw(st.sampled_from(FAULTS))
    # Only in a group of three or more can a majority say who differs.
    smallest_group = 2 if fault == "stuck" else 3
    tensor = draw(st.integers(smallest_group, 4))
    data = draw(st.integers(1, 3))
    stages = draw(st.integers(1, 3))
    return Job(
        tensor=tensor,
        data=data,
        stages=stages,
        fault=fault,
        faulty=draw(st.integers(0, tensor * data * stages - 1)),
        step=draw(st.integers(1, 4)),
        which=draw(st.integers(0, 2)),
    )


def verdict_on(processes):
    return analyze(capture(*processes), "confirmed")


def blamed(verdict):
    return {culprit.rank for culprit in verdict.culprits}


def renumbered(ranks, numbers):
    return frozenset(numbers[rank] for rank in ranks)


@settings(max_examples=60)
@given(jobs())
def test_the_injected_rank_is_named(job):
    verdict = verdict_on(simulate(job))

    assert verdict.kind == "hang", verdict.summary
    assert blamed(verdict) == {job.faulty}, verdict.summary
    assert len(msgspec.json.encode(verdict)) < LARGEST_VERDICT_BYTES


@settings(max_examples=60)
@given(jobs(), st.data())
def test_renumbering_the_ranks_renumbers_the_verdict(job, data):
    numbers = data.draw(st.permutations(range(job.size)))

    before = verdict_on(simulate(job))
    after = verdict_on(simulate(job, numbers))

    assert after.cause == before.cause
    assert blamed(after) == renumbered(blamed(before), numbers)
    expected_waiters = {renumbered(waiting.ranks, numbers) for waiting in before.waiting}
    assert {frozenset(waiting.ranks) for waiting in after.waiting} == expected_waiters


@settings(max_examples=150)
@given(jobs(), st.data())
def test_dropping_evidence_never_blames_a_healthy_rank(job, data):
    processes = simulate(job)
    for index in data.draw(st.sets(st.integers(0, job.size - 1), min_size=1)):
        damage = data.draw(st.sampled_from(DAMAGES))
        processes[index] = damage(processes[index])

    verdict = verdict_on(process for process in processes if process is not None)

    assert blamed(verdict) <= {job.faulty}, verdict.summary
