"""What NCCL's RAS says, where nothing else has named a rank."""

from collections.abc import Iterator

from flightrec.analysis.finding import Behaviour, Finding
from flightrec.analysis.rank import Rank
from flightrec.analysis.scene import Scene
from flightrec.analysis.wording import clauses
from flightrec.evidence.ranges import name_ranks, sentence
from flightrec.evidence.records import Communicator, Member, Process, ProcessId

_AGAIN = "Ask RAS again in a few seconds, and give flightrec both reports."
_BLIND = "RAS counts launches, without sends, receives or graph replays, so it can look like this in a hang."


def nccl_ras(scene: Scene, finding: Finding) -> Finding:
    communicators = scene.capture.communicators
    alone = not scene.capture.processes
    if not communicators or finding.culprits or finding.casualties or (finding.kind != "hang" and not alone):
        return finding
    for trouble, kind in (("dead", "crash"), ("unresponsive", "hang")):
        if found := [(c, m) for c in communicators for m in c.members if m.trouble == trouble]:
            step = "Look at that process and its node: it may be stopped, killed, or cut off."
            behaviour = Behaviour("unresponsive", f"is {trouble}, NCCL says", f"are {trouble}, NCCL says", step)
            return _blame(scene, found, behaviour, "crash" if kind == "crash" and alone else "hang")
    behind, moved = list(_behind(communicators)), {communicator.moved for communicator in communicators}
    stalled = moved == {False} or (not alone and True not in moved)
    if behind and stalled:
        what = f"launched {behind[0][1].count} collectives, where a peer has launched {max(_counts(behind[0][0]))}"
        step = "Take that process's stack: `flightrec collect --pid PID`."
        return _blame(scene, behind, Behaviour("absent", f"has {what}", f"have {what}", step), "hang")
    return _nobody(scene, behind, moved) if alone else finding


def _nobody(scene: Scene, behind: list[tuple[Communicator, Member]], moved: set[bool | None]) -> Finding:
    communicators = scene.capture.communicators
    if failed := [(c, m) for c in communicators for m in c.members if m.trouble == "error"]:
        summary = (
            f"NCCL has an error in {_name(scene, failed)}. That may be only the loss of a peer, so none is blamed."
        )
        return Finding("unknown", summary, "low", "crash", next_steps=("Give flightrec the job's log too.",))
    if True in moved:
        return Finding("none", "The job is progressing: NCCL's counts differ between the reports.", "medium", "healthy")
    uneven = any(communicator.differs or len(_counts(communicator)) > 1 for communicator in communicators)
    if uneven and moved == {False}:
        summary = (
            "NCCL's counts differ between ranks and stand still. Cannot tell whether most are behind, or a few ahead."
        )
        return Finding(
            "unknown", summary, "low", next_steps=("Take every rank's stack: `flightrec collect --pid PID`.",)
        )
    if uneven:
        who = (
            f"{_name(scene, behind)} had launched fewer collectives than the rest" if behind else "NCCL's counts differ"
        )
        summary = f"Cannot tell from one report: {who}, which a running job shows too."
        return Finding("unknown", summary, "low", "unknown", next_steps=(_AGAIN,))
    summary = "Cannot tell: NCCL shows no rank to be behind or missing."
    return Finding("unknown", summary, "low", "unknown", evidence=(_BLIND,), next_steps=(_AGAIN,))


def _counts(communicator: Communicator) -> set[int]:
    return {count for count in (communicator.rest, *(m.count for m in communicator.members)) if count is not None}


def _behind(communicators: tuple[Communicator, ...]) -> Iterator[tuple[Communicator, Member]]:
    """Those that are behind most of one communicator, and ahead in no other: there they would be waiting."""
    uneven = [(c, min(counts)) for c in communicators if len(counts := _counts(c)) > 1]
    ahead = {(m.host, m.pid) for c, least in uneven for m in c.members if (m.count or 0) > least}
    unlisted_wait = any(c.rest is not None and c.rest > least for c, least in uneven) and len(uneven) > 1
    for communicator, least in uneven:
        last = [member for member in communicator.members if member.count == least]
        if communicator.rest != least and 2 * len(last) <= communicator.size and not unlisted_wait:
            yield from ((communicator, member) for member in last if (member.host, member.pid) not in ahead)


def _rank_of(scene: Scene, communicator: Communicator, member: Member) -> int | None:
    """A communicator has its own numbers. They are the job's only in one that every process is in."""
    everyone = scene.capture.communicators
    processes = {(m.host, m.pid) for c in everyone for m in c.members if m.pid}
    same = [number for number, rank in scene.ranks.items() if member.pid and rank.process.id.pid == member.pid]
    if len(same) == 1 and sum(pid == member.pid for _, pid in processes) == 1:
        return same[0]
    size = max([scene.size, len(processes), *(c.size for c in everyone), *(c.of_all for c in everyone)])
    found = {
        m.rank
        for c in everyone
        if c.size == size
        for m in c.members
        if m.pid and (m.host, m.pid) == (member.host, member.pid)
    }
    found |= {member.rank} if communicator.size == size else set()
    return found.pop() if len(found) == 1 else None


def _name(scene: Scene, found: list[tuple[Communicator, Member]]) -> str:
    ranks = [_rank_of(scene, *each) for each in found]
    pids = dict.fromkeys(f"pid {m.pid} on {m.host}" for (_, m), rank in zip(found, ranks, strict=True) if rank is None)
    numbers = [rank for rank in ranks if rank is not None]
    return clauses([*([name_ranks(numbers)] if numbers else []), *pids])


def _blame(scene: Scene, found: list[tuple[Communicator, Member]], behaviour: Behaviour, kind: str) -> Finding:
    found = list({(m.host, m.pid) if m.pid else (c.key, m.rank): (c, m) for c, m in found}.values())[:64]
    outside = []
    for communicator, member in found:
        process = Process(
            ProcessId(0, member.host, member.pid, 0), "sleeping", rank=_rank_of(scene, communicator, member)
        )
        outside.append((Rank(process.rank or 0, process), behaviour))
    return Finding(
        cause=behaviour.cause,
        summary=sentence(f"{_name(scene, found)} {behaviour.singular if len(found) == 1 else behaviour.plural}."),
        confidence="medium",
        kind="crash" if kind == "crash" else "hang",
        unnumbered=tuple(outside),
        next_steps=(behaviour.next_step,),
    )
