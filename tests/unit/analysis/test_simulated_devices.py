"""Seeded properties of the analysis, on simulated jobs whose calls run on devices."""

import dataclasses
import functools
import os
import random

import pytest
from device_evidence import COUNTER_STATES, Knowledge, capture_of, random_knowledge
from device_jobs import NOBODYS_FAULTS, RANKS_FAULTS, random_job, run
from msgspec.structs import replace

from flightrec.analysis import analyze
from flightrec.evidence import causes
from flightrec.evidence.records import FileContext

# Set this to some hundreds after a change to the rules.
SEEDS = range(int(os.environ.get("DEVICE_SEEDS", "6")))

CAUSES = {
    "blocked_cpu": "blocked",
    "stuck_kernel": "stalled-device",
    "skipped": "collective-mismatch",
    "resized": "collective-mismatch",
    "receive_first": "wait-cycle",
    "skipped_send": "wait-cycle",
    "skipped_receive": "wait-cycle",
    "group_order": "wait-cycle",
    "dead_link": "stuck-in-collective",
    "long_kernel_everywhere": "devices-busy",
    "pause_everywhere": "no-progress",
}


def without_ring(process):
    return replace(process, ring=None)


def without_stacks(process):
    return replace(process, stacks=(), threads=())


def without_calls(process):
    return replace(process, ring=replace(process.ring, calls=()))


def with_last_calls_only(process):
    return replace(process, ring=replace(process.ring, calls=process.ring.calls[-10:]))


DAMAGES = (without_ring, without_stacks, without_calls, with_last_calls_only)


@functools.cache
def stuck_jobs(fault):
    jobs = []
    for seed in SEEDS:
        job = random_job(fault, seed)
        ranks = run(job)
        assert not all(rank.has_ended for rank in ranks), job
        jobs.append((seed, job, ranks))
    return jobs


def verdict_on(capture):
    verdict = analyze(capture, "confirmed")
    assert not any("failed" in line for line in verdict.evidence), verdict.evidence
    return verdict


def blamed(verdict):
    return {culprit.rank for culprit in verdict.culprits}


def at_fault(job):
    return {job.faulty} if job.fault in RANKS_FAULTS else set()


def as_dumps(capture):
    """Returns what Flight Recorder dumps have: no stacks, no starts, and no word of which calls were waited for."""
    processes = []
    for process in capture.processes:
        calls = tuple(replace(call, asynchronous=False) for call in process.ring.calls)
        processes.append(replace(without_stacks(process), activity=None, ring=replace(process.ring, calls=calls)))
    return replace(capture, processes=tuple(processes), file_context=FileContext(dumps=True, whole=True))


@pytest.mark.parametrize("fault", CAUSES)
def test_fresh_counters_give_the_right_cause_and_rank(fault):
    for seed, job, ranks in stuck_jobs(fault):
        verdict = verdict_on(capture_of(ranks, Knowledge(native_frames=seed % 2 == 0)))

        assert (verdict.cause, blamed(verdict)) == (CAUSES[fault], at_fault(job)), (job, verdict.summary)


@pytest.mark.parametrize("fault", RANKS_FAULTS)
def test_our_own_events_give_the_right_rank_without_torchs_recorder(fault):
    for _, job, ranks in stuck_jobs(fault):
        verdict = verdict_on(capture_of(ranks, Knowledge(completed="events")))

        assert blamed(verdict) == {job.faulty}, (job, verdict.summary)


@pytest.mark.parametrize("fault", ["dead_link", "long_kernel_everywhere"])
def test_our_own_events_tell_a_dead_link_from_long_kernels(fault):
    for _, job, ranks in stuck_jobs(fault):
        verdict = verdict_on(capture_of(ranks, Knowledge(completed="events")))

        assert (verdict.cause, blamed(verdict)) == (CAUSES[fault], set()), (job, verdict.summary)


@pytest.mark.parametrize("fault", [fault for fault in RANKS_FAULTS if fault != "stuck_kernel"])
def test_a_fault_of_the_program_is_named_whatever_the_devices_say(fault):
    for seed, job, ranks in stuck_jobs(fault):
        verdict = verdict_on(capture_of(ranks, random_knowledge(job.size, seed)))

        assert blamed(verdict) == {job.faulty}, (job, verdict.summary)


@pytest.mark.parametrize("fault", ["stuck_kernel", *NOBODYS_FAULTS])
def test_no_mixture_of_counters_blames_an_innocent_rank(fault):
    for seed, job, ranks in stuck_jobs(fault):
        started = COUNTER_STATES[seed % 3]
        completed = COUNTER_STATES[(seed + seed // 3) % 3]
        for knowledge in (Knowledge(started=started, completed=completed), random_knowledge(job.size, seed)):
            verdict = verdict_on(capture_of(ranks, knowledge))

            assert blamed(verdict) <= at_fault(job), (job, verdict.summary)
            assert not causes.by_id(verdict.cause).never_clears, (job, verdict.summary)


def test_a_usual_call_that_looks_new_in_a_short_history_does_not_get_its_rank_blamed():
    for seed in range(40):
        job = random_job("group_order", seed)
        capture = capture_of(run(job))
        processes = [each if each.rank == job.faulty else with_last_calls_only(each) for each in capture.processes]

        verdict = verdict_on(replace(capture, processes=tuple(processes)))

        assert blamed(verdict) <= at_fault(job), (job, verdict.summary)


@pytest.mark.parametrize("fault", CAUSES)
def test_losing_evidence_blames_no_innocent_rank(fault):
    for seed, job, ranks in stuck_jobs(fault):
        capture = capture_of(ranks, random_knowledge(job.size, seed))
        dice = random.Random(seed)
        processes = [dice.choice(DAMAGES)(each) if dice.random() < 0.3 else each for each in capture.processes]

        verdict = verdict_on(replace(capture, processes=tuple(processes)))

        assert blamed(verdict) <= at_fault(job), (job, verdict.summary)


@pytest.mark.parametrize("fault", [fault for fault in CAUSES if fault != "pause_everywhere"])
def test_dumps_blame_no_innocent_rank(fault):
    for _, job, ranks in stuck_jobs(fault):
        verdict = verdict_on(as_dumps(capture_of(ranks, Knowledge(started="unknown"))))

        assert blamed(verdict) <= at_fault(job), (job, verdict.summary)


@pytest.mark.parametrize("fault", ["blocked_cpu", "stuck_kernel", "receive_first", "dead_link"])
def test_each_waiter_is_said_to_be_in_a_call_that_its_device_is_in(fault):
    for _, job, ranks in stuck_jobs(fault):
        verdict = verdict_on(capture_of(ranks))

        assert verdict.waiting, job
        for waiting in verdict.waiting:
            for number in waiting.ranks:
                open_calls = {(key.group.label, seq) for key, seq in ranks[number].open_calls}
                assert (waiting.group, waiting.seq) in open_calls, (job, verdict.summary)


def test_a_job_with_no_fault_runs_to_its_end():
    for seed in SEEDS:
        job = dataclasses.replace(random_job("blocked_cpu", seed), step=-1)

        assert all(rank.has_ended for rank in run(job)), job
