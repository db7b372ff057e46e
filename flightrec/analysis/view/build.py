"""Makes the view of a job from a capture."""

import dataclasses
from collections import defaultdict

from msgspec.structs import replace

from flightrec.analysis.failure_origin import FailureOrigin, origin_of_fault
from flightrec.analysis.view.failure import Failure
from flightrec.analysis.view.helper_crashes import with_fatal_helper_crashes
from flightrec.analysis.view.holding_calls import holding_calls
from flightrec.analysis.view.job import JobView
from flightrec.analysis.view.memo import Memo
from flightrec.analysis.view.rank import Rank
from flightrec.evidence.backends import backend_of
from flightrec.evidence.records import Capture, Channel, Process, ProcessId
from flightrec.progress import align, current_ranks


def view_of(capture: Capture) -> JobView:
    """Returns the view of the attempt that the capture is about."""
    capture = with_fatal_helper_crashes(capture)
    processes = _of_the_failed_attempt(capture)
    rank_processes, duplicates = current_ranks(processes)

    every_failure = _find_failures(capture, rank_processes)
    failures = [failure for failure in every_failure if not failure.fault.helper]
    helper_crashes = [failure for failure in every_failure if failure.fault.helper]
    victims = _find_victims(capture, failures, rank_processes)

    memo = Memo()
    children = _children_by_parent(processes, helper_crashes)
    ranks = {}
    for number, process in rank_processes.items():
        rank = Rank(number, process, children=children.get(process.id, ()), memo=memo)
        if number in victims:
            rank = _as_it_was_before_failing(rank, victims[number])
        ranks[number] = _with_groups_reopened(rank)

    # Counters cannot be compared while two processes claim one number.
    open_calls = [] if duplicates else align({number: rank.process for number, rank in ranks.items()})
    return JobView(
        capture=capture,
        ranks=ranks,
        duplicates=duplicates,
        waits=holding_calls(ranks, open_calls),
        failures=failures,
        helper_crashes=helper_crashes,
        victims=victims,
        memo=memo,
    )


def _of_the_failed_attempt(capture: Capture) -> list[Process]:
    """Returns the processes to judge. A launcher may have begun the next attempt before a crash was captured."""
    serious = [fault for fault in capture.faults if not fault.minor and not fault.late]
    if not serious:
        return list(capture.processes)
    attempt = serious[0].id.attempt
    # Each replica restarts by itself, so its attempts cannot be compared with another's.
    return [process for process in capture.processes if process.id.attempt == attempt or process.replica]


def _find_failures(capture: Capture, ranks: dict[int, Process]) -> list[Failure]:
    """Returns each process's first fault, oldest first."""
    if not capture.faults:
        return []
    processes = {process.id: process for process in capture.processes}
    ahead = _ranks_ahead(ranks)

    # An exit whose status nobody reported was most likely a clean one.
    faults = [fault for fault in capture.faults if fault.signal or fault.status or fault.exceptions]
    faults.sort(key=lambda fault: (fault.late, fault.at_s))

    failures: dict[ProcessId, Failure] = {}
    for fault in faults:
        if fault.id in failures:
            continue
        process = processes.get(fault.id)
        was_ahead = fault.rank in ahead and not fault.child
        origin = origin_of_fault(fault, process, ahead=was_ahead)
        failures[fault.id] = Failure(fault=fault, origin=origin, process=process, was_ahead=was_ahead)
    return list(failures.values())


def _ranks_ahead(ranks: dict[int, Process]) -> set[int]:
    """Returns the ranks, dead or alive, that had entered something that a peer had not."""
    in_their_last_calls = {number: _in_its_last_call(process) for number, process in ranks.items()}
    return {wait.rank for wait in align(in_their_last_calls) if wait.absent}


def _find_victims(capture: Capture, failures: list[Failure], ranks: dict[int, Process]) -> dict[int, FailureOrigin]:
    victims = {}
    for failure in failures:
        fault = failure.fault
        # The stacks of a hang were taken before any late fault, so they already show the rank as it was.
        is_after_a_hang = fault.late and capture.trigger != "fault"
        if fault.child or is_after_a_hang or failure.is_own:
            continue
        if fault.rank is not None and fault.rank in ranks:
            victims[fault.rank] = failure.origin
    return victims


def _children_by_parent(processes: list[Process], dead_helpers: list[Failure]) -> dict[ProcessId, tuple[Process, ...]]:
    dead = {failure.fault.id for failure in dead_helpers}
    children: defaultdict[ProcessId, list[Process]] = defaultdict(list)
    for process in processes:
        if process.child_of is not None and process.id not in dead:
            children[process.child_of].append(process)
    return {parent: tuple(its_children) for parent, its_children in children.items()}


def _as_it_was_before_failing(rank: Rank, origin: FailureOrigin) -> Rank:
    """Returns a victim as it was a moment earlier: alive, and if it gave up, still in its last call."""
    if origin == "ended":
        return dataclasses.replace(rank, process=replace(rank.process, state="sleeping"))
    return dataclasses.replace(rank, process=_in_its_last_call(rank.process), gave_up=True)


def _in_its_last_call(process: Process) -> Process:
    """Returns the process alive, with the channel of its last call still open."""
    ring = process.ring
    if ring is not None and ring.calls:
        index = ring.calls[-1].channel
        channels = list(ring.channels)
        channels[index] = _before_its_call_failed(channels[index])
        ring = replace(ring, channels=tuple(channels))
    return replace(process, ring=ring, state="sleeping")


def _before_its_call_failed(channel: Channel) -> Channel:
    if channel.kind != "collective":
        return replace(channel, closed=False)
    completed = 0 if backend_of(channel.group).counts_failed_calls else channel.completed
    # With no age, the count is only a lower bound.
    return replace(channel, closed=False, completed=completed, completed_age_s=None)


def _with_groups_reopened(rank: Rank) -> Rank:
    """Undoes a teardown. A group that is being destroyed looks dropped, while its destructor waits for open calls."""
    ring = rank.process.ring
    if ring is None or not any(channel.closed for channel in ring.channels):
        return rank
    if not rank.is_tearing_down:
        return rank
    channels = tuple(replace(channel, closed=False) for channel in ring.channels)
    process = replace(rank.process, ring=replace(ring, channels=channels))
    return dataclasses.replace(rank, process=process)
