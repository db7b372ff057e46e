"""The ranks at the root of the waiting, followed across groups."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from flightrec.analysis.behaviour import behaviour_of, has_own_reason
from flightrec.analysis.finding import Behaviour, Finding
from flightrec.analysis.rank import Rank
from flightrec.analysis.scene import Scene
from flightrec.analysis.wording import call_name, clauses, who_waits
from flightrec.evidence.ranges import name_ranks, sentence
from flightrec.progress import Wait, channel_of, entered

_MOST_LINKS = 5
_AMBIGUOUS = ("absent", "blocked", "blocked-on-child", "busy", "exited")


def laggards(scene: Scene) -> Finding | None:
    awaited: dict[int, Wait] = {}
    for wait in {(w.channel.group, w.channel.kind, w.absent): w for w in scene.all_waits()}.values():
        for number in wait.absent:
            awaited.setdefault(number, wait)
    roots = [scene.ranks[number] for number in sorted(awaited) if _is_root(scene, scene.ranks[number])]
    roots = [rank for rank in roots if not rank.in_store] or roots
    if not roots:
        return None
    roots, lock_notes = _through_locks(scene, roots)
    culprits = {rank.number: _behaviour(scene, rank) for rank in roots}
    waits = [wait for wait in scene.all_waits() if wait.rank not in culprits]
    if _merely_overlapping(scene, roots):
        return Finding("none", "Every rank is computing, some of them while a collective is open.", "medium", "healthy")
    if waits and all(wait.channel.group.is_start_up for wait in waits):  # Ranks take their time to import.
        roots = [rank for rank in roots if culprits[rank.number].cause != "busy"]
        if not roots:
            return Finding("none", sentence(f"{name_ranks(culprits, 'is', 'are')} starting."), "medium", "healthy")
        culprits = {rank.number: culprits[rank.number] for rank in roots}
    # Where most are absent and nothing holds them, it may be the few that are ahead that are wrong.
    outnumbered = len(culprits) > len({wait.rank for wait in waits})
    doubtful = outnumbered and all(behaviour.cause in _AMBIGUOUS for behaviour in culprits.values())
    if _may_be_the_few_ahead(scene, waits, culprits):
        step = "Check that every rank is meant to issue this call. Only whole histories can show who left the path."
        summary = f"{who_waits(scene, waits)}. Cannot tell whether the rest are behind, or these have a call too many."
        return Finding("unknown", sentence(summary), "low", next_steps=(step,))
    steps = list(dict.fromkeys(behaviour.next_step for behaviour in culprits.values()))
    if doubtful:
        steps.insert(0, "Most ranks are absent: check first that every rank is meant to issue this call.")
    summary = "; ".join(filter(None, [_who_does_what(roots, culprits), who_waits(scene, waits, [*culprits][:16])]))
    return Finding(
        cause=culprits[roots[0].number].cause,
        summary=sentence(summary) + ".",
        confidence="medium" if doubtful or scene.unrecorded or not all(map(_was_seen, roots)) else "high",
        culprits=culprits,
        evidence=(
            *lock_notes,
            *(_evidence(scene, r, awaited[r.number], culprits[r.number]) for r in roots if r.number in awaited),
            *_chain(scene, culprits.keys()),
        ),
        next_steps=tuple(steps),
    )


def _may_be_the_few_ahead(scene: Scene, waits: list[Wait], culprits: dict[int, Behaviour]) -> bool:
    """Most of a group is absent or unseen for no plain reason, and the histories that would say why are missing."""
    unexplained = {number for number, behaviour in culprits.items() if behaviour.cause in _AMBIGUOUS}
    for wait in {(w.channel.group, w.absent): w for w in waits if w.channel.kind == "collective"}.values():
        members, absent = wait.channel.group.ranks(), wait.absent & unexplained
        most = wait.seq > 1 and absent and 2 * len(absent | wait.unseen) > len(members)
        if most and (wait.unseen or not all(scene.ranks[number].calls for number in members)):
            return True
    return False


def _through_locks(scene: Scene, roots: list[Rank]) -> tuple[list[Rank], list[str]]:
    """A rank that waits for a file lock that another rank holds is waiting for that rank."""
    if not any(rank.thread and rank.thread.lock_pid for rank in roots):
        return roots, []
    owners = {(p.id.host, p.id.pid): rank for rank in scene.ranks.values() for p in (rank.process, *rank.children)}
    blocked: defaultdict[int, list[Rank]] = defaultdict(list)
    found = {}
    for rank in roots:
        holder = owners.get((rank.process.id.host, rank.thread.lock_pid or 0)) if rank.thread else None
        if holder is None or holder is rank:
            found[rank.number] = rank
        else:
            found[holder.number] = holder
            blocked[holder.number].append(rank)
    for number, ranks in blocked.items():  # One that waits for the holder, and the holder for it: a cycle of two.
        found.update({ranks[0].number: ranks[0]} if len(ranks) == 1 and number in scene.waits else {})
    notes = [
        sentence(f"{name_ranks((r.number for r in ranks), 'waits', 'wait')} for the lock on ")
        + f"{ranks[0].thread and ranks[0].thread.file}, which rank {number} holds."
        for number, ranks in blocked.items()
    ]
    return [found[number] for number in sorted(found)], notes


def _behaviour(scene: Scene, rank: Rank) -> Behaviour:
    if scene.capture.file_context is not None and not rank.frames:
        step = "Read the last output of each rank that is behind. Under `flightrec run`, its stack would show why."
        last = rank.call_stack(rank.calls[-1]) if rank.calls else ()
        return Behaviour("absent", "is behind", "are behind", step, frames=last)
    if rank.number not in scene.waits or has_own_reason(rank):
        return behaviour_of(rank)
    doing, step = "a file lock inside a collective", "Release the lock before the collective."
    return Behaviour("blocked-on-lock", f"holds {doing}", f"hold {doing}", step)


def _chain(scene: Scene, culprits: Collection[int]) -> Iterator[str]:
    """The longest way that the waiting takes to a culprit, where that is more than one step."""
    toward: dict[int, tuple[Wait, int]] = {}
    reached = set(culprits)
    by_absent: defaultdict[frozenset[int], list[Wait]] = defaultdict(list)
    for wait in scene.all_waits():
        by_absent[wait.absent].append(wait)
    sets_with: defaultdict[int, list[frozenset[int]]] = defaultdict(list)
    for absent in by_absent:
        for number in absent:
            sets_with[number].append(absent)
    queue = sorted(reached)
    for number in queue:  # Breadth first, so the last to be reached is the furthest.
        for wait in (wait for absent in sets_with[number] for wait in by_absent.pop(absent, ())):
            if wait.rank not in reached:
                toward[wait.rank] = wait, number
                reached.add(wait.rank)
                queue.append(wait.rank)
    links, rank = [], next(reversed(toward), None)
    while rank in toward:
        wait, rank = toward[rank]
        links.append(f"rank {wait.rank} waits in {call_name(scene, wait)} for rank {rank}")
    if len(links) > 1:
        yield "The chain: " + "; ".join(links if len(links) <= _MOST_LINKS else [*links[:2], "…", *links[-2:]]) + "."


def _merely_overlapping(scene: Scene, roots: list[Rank]) -> bool:
    # On a device a waiter spins, so there the use of the CPU shows nothing.
    on_gloo = all(wait.channel.group.backend == "gloo" for wait in scene.all_waits())
    ranks = (*roots, *(scene.ranks[number] for number in scene.waits))
    return on_gloo and all(rank.working and not rank.in_c10d and not has_own_reason(rank) for rank in ranks)


def _is_root(scene: Scene, rank: Rank) -> bool:
    if has_own_reason(rank):
        return True
    if not rank.frames and any(channel.peer in scene.unrecorded for channel in rank.channels):
        return False
    # A rank may wait in something that has no counter: making a group, or a call that the tap missed.
    waits = rank.number in scene.waits or rank.process.queued
    return not waits and not rank.in_c10d and not rank.may_wait_on_device


def _was_seen(rank: Rank) -> bool:
    return rank.halted or bool(rank.frames)


def _who_does_what(roots: list[Rank], culprits: dict[int, Behaviour]) -> str:
    alike: defaultdict[tuple[str, str, str], list[int]] = defaultdict(list)
    for rank in roots:
        behaviour = culprits[rank.number]
        alike[behaviour.singular, behaviour.plural, (behaviour.at or rank).where].append(rank.number)
    return clauses([name_ranks(numbers, one, many) + where for (one, many, where), numbers in alike.items()])


def _evidence(scene: Scene, rank: Rank, wait: Wait, behaviour: Behaviour) -> str:
    call, group = call_name(scene, wait), wait.channel.group
    if wait.channel.kind != "collective":
        position = f"has not answered rank {wait.rank}'s {call}"
    elif group.backend == "setup":
        position = f"has not reached {call}"
    elif (count := entered(rank.process, group)) >= wait.seq:
        position = f"entered {call} and has not done its part"
    elif count == 0:
        position = f"has not entered {call}, the group's first"
    else:
        channel = channel_of(rank.process, group)
        verb = "completed" if channel and channel.completed == count else "last entered"
        position = f"{verb} #{count} and has not entered {call}"
    return f"Rank {rank.number} {position}" + (f"; {behaviour.evidence}." if behaviour.evidence else ".")
