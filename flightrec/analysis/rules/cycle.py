"""Ranks that wait for each other."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator

from flightrec.analysis.finding import Behaviour, Finding
from flightrec.analysis.graph import ends
from flightrec.analysis.history import broken_habit
from flightrec.analysis.scene import Scene
from flightrec.analysis.wording import call_name, who_waits
from flightrec.evidence.frames import place, site_of
from flightrec.evidence.ranges import name_ranks, sentence

_MOST_HABITS = 12
_STEP = "Issue the calls in one order on every rank. For an exchange, let one side send first, or use isend and irecv."


def cycle(scene: Scene) -> Finding | None:
    # Each set of absent ranks is a node of its own, below 0, or a barrier would have an edge for every pair.
    sets = {absent: ~index for index, absent in enumerate({wait.absent for wait in scene.all_waits() if wait.absent})}
    edges = {rank: frozenset(sets[w.absent] for w in waits if w.absent) for rank, waits in scene.waits.items()}
    edges |= {node: absent for absent, node in sets.items()}
    cycles = [ranks for end in ends(edges) if len(ranks := {node for node in end if node >= 0}) > 1]
    if not cycles:
        return None
    members = set().union(*cycles)
    culprits = {}
    for rank in sorted(set().union(*(_at_fault(scene, ranks) for ranks in cycles))):
        call = call_name(scene, scene.waits[rank][0])
        culprits[rank] = Behaviour("wait-cycle", f"waits in {call}", f"wait in {call}", _STEP)
    waits = who_waits(scene, (wait for rank in sorted(members) for wait in scene.waits[rank] if wait.absent))
    return Finding(
        cause="wait-cycle",
        summary=f"{sentence(name_ranks(members))} wait for each other: {waits}.",
        confidence="medium",
        culprits=culprits,
        evidence=(
            *itertools.islice(_habits(scene, culprits), _MOST_HABITS),
            "None of these calls can complete before another of them does.",
        ),
        next_steps=(_STEP,),
    )


def _habits(scene: Scene, culprits: Iterable[int]) -> Iterator[str]:
    for rank in (scene.ranks[number] for number in culprits):
        if calls := broken_habit(rank):
            now, before = (
                f'{call.op} of group "{rank.channels[call.channel].group.label}"'
                + (f" at {place(site)}" if (site := site_of(rank.call_stack(call))) else "")
                for call in calls
            )
            yield f"Rank {rank.number} issued {now} where it had always issued {before}."


def _at_fault(scene: Scene, ranks: set[int]) -> set[int]:
    # An open asynchronous call does not hold a rank whose stack is elsewhere: that rank holds the cycle.
    on_gloo = all(wait.channel.group.backend in ("gloo", "setup") for rank in ranks for wait in scene.waits[rank])
    elsewhere = {r for r in ranks if on_gloo and scene.ranks[r].native_frames and not scene.ranks[r].in_c10d}
    if elsewhere:
        return elsewhere
    waits = [wait for rank in ranks for wait in scene.waits[rank]]
    if any(wait.unseen for wait in waits) or not all(scene.ranks[rank].calls for rank in ranks):
        return set()  # The odd one out may be among what is missing.
    camps: defaultdict[object, set[int]] = defaultdict(set)
    for rank in ranks:
        camps[frozenset((wait.channel.group, wait.channel.kind) for wait in scene.waits[rank])].add(rank)
    largest = max(camps.values(), key=len)
    odd = {rank for rank in ranks if broken_habit(scene.ranks[rank])}
    if 0 < 2 * len(odd) < len(ranks):
        return odd
    return ranks - largest or ranks if len(largest) * 2 > len(ranks) else ranks
