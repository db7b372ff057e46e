"""The rule for ranks that wait for each other."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator

from flightrec.analysis.blame.roots import blame_roots
from flightrec.analysis.finding import CulpritActivity, Finding
from flightrec.analysis.view.cycles import Cycle, find_cycles
from flightrec.analysis.view.device.cycles import cycles_if_calls_hold, is_deadlock, sure_waits
from flightrec.analysis.view.device.open_calls import WaitOnDevice, is_away_from_device
from flightrec.analysis.view.job import JobView
from flightrec.analysis.view.rank import Rank
from flightrec.analysis.view.waits import waits_in_torch_distributed
from flightrec.analysis.wording.phrases import at_site
from flightrec.analysis.wording.waits import name_call, who_waits
from flightrec.evidence import causes
from flightrec.evidence.backends import backend_of
from flightrec.evidence.frames import site_of
from flightrec.evidence.ranges import capitalize_first
from flightrec.evidence.records import Call
from flightrec.progress import Wait

_MOST_HABITS = 12
_NEXT_STEP = (
    "Issue the calls in one order on every rank. For an exchange, let one side send first, or use isend and irecv."
)
# On a device, an isend and an irecv with one peer run in order too.
_NEXT_STEP_ON_DEVICES = (
    "Issue the calls in one order on every rank. For an exchange, let one side send first, or put both transfers in"
    " one batch_isend_irecv."
)


def find_wait_cycle(job: JobView) -> Finding | None:
    cycles = find_cycles(job.ranks, sure_waits(job))
    deadlocks = [cycle for cycle in cycles if is_deadlock(job, cycle)]
    if deadlocks:
        return _blame(job, deadlocks)

    on_cpu = _blame_ranks_held_on_cpu(job, cycles)
    if on_cpu is not None:
        return on_cpu

    # These rest on an assumption, which only a rank that has just changed its ways bears out.
    cycles += cycles_if_calls_hold(job)
    deadlocks = [cycle for cycle in cycles if cycle.broken_habits]
    if deadlocks:
        return _blame(job, deadlocks[:1])
    for cycle in cycles:
        if cycle.has_new_call:
            return _may_be_a_cycle(job, cycle)
    return None


def _blame_ranks_held_on_cpu(job: JobView, cycles: list[Cycle]) -> Finding | None:
    """Blames the ranks that have left a call open on their devices, and are late for a reason on their CPUs."""
    late: set[int] = set()
    for cycle in cycles:
        late |= {number for number, rank in cycle.ranks.items() if is_away_from_device(rank)}
    if not late:
        return None
    waits = {number: own for number, own in job.waits.items() if number not in late}
    return blame_roots(dataclasses.replace(job, waits=waits))


def _blame(job: JobView, cycles: list[Cycle]) -> Finding:
    next_step = _NEXT_STEP_ON_DEVICES if cycles[0].waits_on_devices else _NEXT_STEP
    waits: dict[int, list[Wait]] = {}
    culprits = {}
    for cycle in cycles:
        waits |= {number: list(own) for number, own in cycle.waits.items()}
        for number in _choose_culprits(cycle):
            culprits[number] = _activity(job, cycle.waits[number][0], next_step)

    culprits = dict(sorted(culprits.items()))
    habits = itertools.islice(_describe_broken_habits(job, cycles, culprits), _MOST_HABITS)
    return Finding(
        cause=causes.WAIT_CYCLE,
        summary=capitalize_first(f"{job.names.ranks(waits)} wait for each other: {_who_waits(job, waits)}."),
        confidence="medium",
        culprits=culprits,
        assumed_waits=waits,
        evidence=(*habits, "None of these calls can complete before another of them does."),
        next_steps=(next_step,),
    )


def _may_be_a_cycle(job: JobView, cycle: Cycle) -> Finding:
    waits = {number: list(own) for number, own in cycle.waits.items()}
    who = job.names.ranks(waits)
    return Finding(
        cause=causes.UNKNOWN,
        summary=capitalize_first(f"{who} may wait for each other: {_who_waits(job, waits)}. Cannot tell for sure."),
        confidence="low",
        assumed_waits=waits,
        evidence=("It is a deadlock if each of these calls holds back its rank's later ones. No counter shows that.",),
        next_steps=(_NEXT_STEP_ON_DEVICES,),
    )


def _who_waits(job: JobView, waits: dict[int, list[Wait]]) -> str:
    return who_waits(job, [wait for number in sorted(waits) for wait in waits[number] if wait.absent])


def _choose_culprits(cycle: Cycle) -> set[int]:
    members = set(cycle.ranks)

    # An open asynchronous call does not hold a rank whose stack is elsewhere: that rank holds the cycle.
    if all(backend_of(wait.group).waiters_sleep for wait in cycle.all_waits):
        elsewhere = {number for number, rank in cycle.ranks.items() if _is_surely_elsewhere(rank)}
        if elsewhere:
            return elsewhere

    # The odd one out may be among what is missing.
    has_every_ring = not any(wait.unseen for wait in cycle.all_waits)
    if not has_every_ring or not cycle.has_every_history:
        return set()

    broke_habit = set(cycle.broken_habits)
    are_a_minority = 2 * len(broke_habit) < len(members)
    if broke_habit and are_a_minority:
        return broke_habit

    largest = _largest_set_that_waits_alike(cycle)
    is_a_majority = 2 * len(largest) > len(members)
    if is_a_majority and largest != members:
        return members - largest

    # The commonest cycle is of two ranks, where neither can be a minority.
    if 2 * len(broke_habit) == len(members):
        return broke_habit
    if cycle.has_shortened_history:
        return set()
    return members


def _is_surely_elsewhere(rank: Rank) -> bool:
    return bool(rank.native_frames) and not waits_in_torch_distributed(rank)


def _largest_set_that_waits_alike(cycle: Cycle) -> set[int]:
    alike: defaultdict[object, set[int]] = defaultdict(set)
    for number, waits in cycle.waits.items():
        waits_in = frozenset((wait.group, wait.channel.kind) for wait in waits)
        alike[waits_in].add(number)
    return max(alike.values(), key=len)


def _activity(job: JobView, wait: Wait, next_step: str) -> CulpritActivity:
    call = name_call(job, wait)
    # The CPU has run on from the call that holds its device.
    frames = job.ranks[wait.rank].stack_of(job.call_of(wait)) if isinstance(wait, WaitOnDevice) else ()
    return CulpritActivity(
        cause=causes.WAIT_CYCLE,
        singular=f"waits in {call}",
        plural=f"wait in {call}",
        next_step=next_step,
        frames=frames if site_of(frames) else (),
    )


def _describe_broken_habits(job: JobView, cycles: list[Cycle], culprits: Iterable[int]) -> Iterator[str]:
    habits = {number: habit for cycle in cycles for number, habit in cycle.broken_habits.items()}
    for number in culprits:
        if number in habits:
            rank = job.ranks[number]
            issued = _describe_call(rank, habits[number].issued)
            usual = _describe_call(rank, habits[number].usual)
            yield capitalize_first(f"{job.names.rank(number)} issued {issued} where it had always issued {usual}.")


def _describe_call(rank: Rank, call: Call) -> str:
    group = rank.channel_of_call(call).group
    site = site_of(rank.stack_of(call))
    return f'{call.op} of group "{group.label}"{at_site(site)}'
