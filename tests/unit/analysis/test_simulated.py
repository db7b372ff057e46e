"""Seeded properties of the analysis, on simulated tensor x data x pipeline jobs."""

import msgspec
from evidence_builder import capture
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from simulator import Job, simulate

from flightrec.analysis.pipeline import analyze

quick = settings(max_examples=60)


@st.composite
def jobs(draw):
    fault = draw(st.sampled_from(["stuck", "resized", "skipped", "extra"]))
    # Only in a group of three or more can a majority say who differs.
    tensor, data, stages = (
        draw(st.integers(2 if fault == "stuck" else 3, 4)),
        draw(st.integers(1, 3)),
        draw(st.integers(1, 3)),
    )
    faulty = draw(st.integers(0, tensor * data * stages - 1))
    return Job(tensor, data, stages, fault, faulty, draw(st.integers(1, 4)), draw(st.integers(0, 2)))


def judge(processes):
    return analyze(capture(*processes), "confirmed")


def blamed(verdict):
    return {culprit.rank for culprit in verdict.culprits}


@quick
@given(jobs())
def test_the_injected_rank_is_named(job):
    verdict = judge(simulate(job))

    assert (verdict.kind, blamed(verdict)) == ("hang", {job.faulty}), verdict.summary
    assert len(msgspec.json.encode(verdict)) < 16_000


@quick
@given(jobs(), st.data())
def test_renumbering_the_ranks_renumbers_the_verdict(job, data):
    numbers = data.draw(st.permutations(range(job.size)))
    before, after = judge(simulate(job)), judge(simulate(job, numbers))

    assert (after.cause, blamed(after)) == (before.cause, {numbers[rank] for rank in blamed(before)})
    assert {frozenset(w.ranks) for w in after.waiting} == {
        frozenset(numbers[r] for r in w.ranks) for w in before.waiting
    }


@settings(max_examples=150)
@given(jobs(), st.data())
def test_dropping_evidence_never_blames_a_healthy_rank(job, data):
    damages = [
        lambda process: None,
        lambda process: replace(process, ring=None),
        lambda process: replace(process, stacks=()),
        lambda process: replace(process, ring=replace(process.ring, calls=())),
    ]
    processes = simulate(job)
    for index in data.draw(st.sets(st.integers(0, job.size - 1), min_size=1)):
        processes[index] = data.draw(st.sampled_from(damages))(processes[index])
    verdict = judge(filter(None, processes))

    assert blamed(verdict) <= {job.faulty}, verdict.summary
