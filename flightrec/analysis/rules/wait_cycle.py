"""The rule for ranks that wait for each other."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator

from flightrec.analysis.finding import CulpritActivity, Finding
from flightrec.analysis.view.graph import ends
from flightrec.analysis.view.habits import broken_habit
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


def find_wait_cycle(job: JobView) -> Finding | None:
    cycles = _find_cycles(job)
    if not cycles:
        return None

    members: set[int] = set()
    at_fault: set[int] = set()
    for cycle in cycles:
        members |= cycle
        at_fault |= _choose_culprits(job, cycle)

    culprits = {number: _activity(job, number) for number in sorted(at_fault)}
    waits = [wait for wait in _waits_of(job, sorted(members)) if wait.absent]
    habits = itertools.islice(_describe_broken_habits(job, culprits), _MOST_HABITS)
    return Finding(
        cause=causes.WAIT_CYCLE,
        summary=capitalize_first(f"{job.names.ranks(members)} wait for each other: {who_waits(job, waits)}."),
        confidence="medium",
        culprits=culprits,
        evidence=(*habits, "None of these calls can complete before another of them does."),
        next_steps=(_NEXT_STEP,),
    )


def _find_cycles(job: JobView) -> list[set[int]]:
    """Returns each set of ranks that wait for each other, and for nobody else."""
    # Each set of absent ranks is a node of its own, with a negative number, or a barrier would have an edge for
    # every pair of ranks.
    absent_sets = {wait.absent for wait in job.all_waits() if wait.absent}
    set_nodes = {absent: -number for number, absent in enumerate(absent_sets, start=1)}

    edges = {}
    for number, waits in job.waits.items():
        edges[number] = frozenset(set_nodes[wait.absent] for wait in waits if wait.absent)
    for absent, node in set_nodes.items():
        edges[node] = absent

    cycles = []
    for nodes in ends(edges):
        ranks = {node for node in nodes if node >= 0}
        if len(ranks) > 1:
            cycles.append(ranks)
    return cycles


def _choose_culprits(job: JobView, cycle: set[int]) -> set[int]:
    waits = _waits_of(job, cycle)

    # An open asynchronous call does not hold a rank whose stack is elsewhere: that rank holds the cycle.
    if all(backend_of(wait.group).waiters_sleep for wait in waits):
        elsewhere = {number for number in cycle if _is_surely_elsewhere(job.ranks[number])}
        if elsewhere:
            return elsewhere

    # The odd one out may be among what is missing.
    has_every_ring = not any(wait.unseen for wait in waits)
    has_every_history = all(job.ranks[number].calls for number in cycle)
    if not has_every_ring or not has_every_history:
        return set()

    broke_habit = {number for number in cycle if broken_habit(job.ranks[number])}
    are_a_minority = 2 * len(broke_habit) < len(cycle)
    if broke_habit and are_a_minority:
        return broke_habit

    largest = _largest_set_that_waits_alike(job, cycle)
    is_a_majority = 2 * len(largest) > len(cycle)
    if is_a_majority and largest != cycle:
        return cycle - largest
    return cycle


def _is_surely_elsewhere(rank: Rank) -> bool:
    return bool(rank.native_frames) and not waits_in_torch_distributed(rank)


def _largest_set_that_waits_alike(job: JobView, cycle: set[int]) -> set[int]:
    alike: defaultdict[object, set[int]] = defaultdict(set)
    for number in cycle:
        waits_in = frozenset((wait.group, wait.channel.kind) for wait in job.waits[number])
        alike[waits_in].add(number)
    return max(alike.values(), key=len)


def _waits_of(job: JobView, numbers: Iterable[int]) -> list[Wait]:
    waits = []
    for number in numbers:
        waits += job.waits[number]
    return waits


def _activity(job: JobView, number: int) -> CulpritActivity:
    call = name_call(job, job.waits[number][0])
    return CulpritActivity(
        cause=causes.WAIT_CYCLE,
        singular=f"waits in {call}",
        plural=f"wait in {call}",
        next_step=_NEXT_STEP,
    )


def _describe_broken_habits(job: JobView, culprits: Iterable[int]) -> Iterator[str]:
    for number in culprits:
        rank = job.ranks[number]
        habit = broken_habit(rank)
        if habit is not None:
            issued = _describe_call(rank, habit.issued)
            usual = _describe_call(rank, habit.usual)
            yield capitalize_first(f"{job.names.rank(number)} issued {issued} where it had always issued {usual}.")


def _describe_call(rank: Rank, call: Call) -> str:
    group = rank.channel_of_call(call).group
    site = site_of(rank.stack_of(call))
    return f'{call.op} of group "{group.label}"{at_site(site)}'
