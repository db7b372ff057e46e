"""Ranks that do not issue what the majority issues. The hang often comes long after the first difference."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from flightrec.analysis.behaviour import has_own_reason
from flightrec.analysis.finding import Behaviour, Finding
from flightrec.analysis.history import Camps, History, Slip, Step, histories
from flightrec.analysis.scene import Scene
from flightrec.analysis.wording import clauses, who_waits
from flightrec.evidence.frames import place
from flightrec.evidence.ranges import name_ranks, sentence
from flightrec.evidence.records import Call, Group
from flightrec.evidence.verdict import Divergence
from flightrec.progress import absent_from

_SAME_CALLS = "Every member of a group must issue the same calls in the same order."


def divergence(scene: Scene) -> Finding | None:
    known: dict[object, Camps] = {}
    findings = (_in_group(scene, group, known) for group in _troubled_groups(scene))
    return min(filter(None, findings), key=lambda finding: not finding.culprits, default=None)


def _troubled_groups(scene: Scene) -> Iterator[Group]:
    groups = [wait.channel.group for wait in scene.all_waits() if wait.channel.kind == "collective"]
    groups += [
        rank.channels[rank.calls[-1].channel].group for rank in scene.ranks.values() if rank.gave_up and rank.calls
    ]
    return (group for group in dict.fromkeys(groups) if group.backend != "setup")


def _in_group(scene: Scene, group: Group, known: dict[object, Camps]) -> Finding | None:
    everyone, size = histories(group, scene.ranks), len(group.ranks())
    counts, distinct = Counter(map(id, everyone.values())), {id(history): history for history in everyone.values()}
    if (key := (size, *counts.items())) not in known:
        known[key] = Camps([(distinct[each], count) for each, count in counts.items()], size)
    camps, usual = known[key], known[key].usual
    slips = {number: slip for number, history in everyone.items() if (slip := camps.slip_of(history))}
    slips = slips if 2 * len(slips) < size else {}
    conflict = camps.first_conflict(min((wait.seq for wait in scene.waits_in(group)), default=None))
    if conflict is None:
        slips = {number: slip for number, slip in slips.items() if _explains(scene, group, number, slip)}
        return _slipped(scene, group, slips, everyone, usual) if slips else _left_alone(scene, group, everyone)
    odd = {
        n for n, history in everyone.items() if conflict in usual and _differs(history.get(conflict), usual[conflict])
    }
    if odd and odd <= slips.keys() and any(slips[number].seq < conflict for number in odd):
        return _slipped(scene, group, {number: slips[number] for number in odd}, everyone, usual)
    return _mismatch(scene, group, conflict, everyone, odd)


def _differs(step: Step | None, usual: Step) -> bool:
    return step is not None and step.demand != usual.demand


def _explains(scene: Scene, group: Group, number: int, slip: Slip) -> bool:
    """Whether being out of step is why the job stands: the rank ran out of calls early, or has some left over."""
    waits = [wait for wait in scene.waits_in(group) if wait.absent]
    if slip.extra < 0:
        return any(number in wait.absent for wait in waits) and not _is_held(scene, number)
    own = [wait for wait in waits if wait.rank == number]
    return (
        bool(own) and 2 * len(own[0].absent) > len(group.ranks()) and not any(_is_held(scene, n) for n in own[0].absent)
    )


def _is_held(scene: Scene, number: int) -> bool:
    rank = scene.ranks[number]
    return has_own_reason(rank) and rank.process.state != "exited"


def _slipped(
    scene: Scene, group: Group, slips: Mapping[int, Slip], everyone: Mapping[int, History], usual: History
) -> Finding:
    culprits = {}
    for number, slip in sorted(slips.items(), key=lambda item: item[1].seq):
        own, theirs = everyone[number][slip.seq], usual[slip.seq]
        if slip.extra > 0:
            doing = f"issued {_at(own)} as #{slip.seq}{_of(group)}, where the others issued {_at(theirs)}"
            step = f"Make the condition around {_where(own)} the same on every rank, or take the call out of it."
        else:
            doing = f"skipped {_at(theirs)}, #{slip.seq}{_of(group)}, and went on to {_at(own)}"
            step = f"Find how a rank can get past {_where(theirs)}: a branch on its own data, or a swallowed exception."
        frames = scene.ranks[number].stack_at(group, slip.seq) if slip.extra > 0 else ()
        witness = next((n for n, history in everyone.items() if history.get(slip.seq) == theirs), number)
        frames = frames or scene.ranks[witness].stack_at(group, slip.seq)
        culprits[number] = Behaviour("diverged", doing, doing, step, frames=frames)
    first = next(iter(culprits.values()))
    who = name_ranks(number for number, behaviour in culprits.items() if behaviour.singular == first.singular)
    later = who_waits(scene, (wait for wait in scene.all_waits() if wait.channel.group == group))
    # One call from another line, and then several laggards at once, would leave the same rings.
    idle = {
        n for n in absent_from(w for rank in slips for w in scene.waits.get(rank, ())) if not scene.ranks[n].has_left
    }
    idle -= scene.waits.keys()
    doubt = (
        [sentence(f"if {name_ranks(idle, 'is', 'are')} still inside that loop, look there instead.")] if idle else []
    )
    return Finding(
        cause="diverged",
        summary=sentence(f"{who} {first.singular}.") + (f" It shows only now: {later}." if later else ""),
        confidence="medium" if idle else "high",
        culprits=culprits,
        divergence=Divergence(group.label, min(slip.seq for slip in slips.values())),
        evidence=("Every call since then has been paired with the wrong one, so its results are wrong too.", *doubt),
        next_steps=(first.next_step, _SAME_CALLS),
    )


def _left_alone(scene: Scene, group: Group, everyone: Mapping[int, History]) -> Finding | None:
    """Most ranks have finished, in good order, and a few go on issuing calls."""
    waits = scene.waits_in(group)
    absent = absent_from(waits)
    if 2 * len(absent) <= len(group.ranks()) or not all(scene.ranks[number].has_left for number in absent):
        return _split_sizes(scene, group)
    if any(casualty.fault.rank in absent and casualty.nature == "own" for casualty in scene.casualties):
        return None
    step = "Give every rank the same number of batches and calls, or use DDP's `join()`."
    doing = "issued a call more than the others"
    summary = f"{who_waits(scene, waits)}, which the others never issue: {name_ranks(absent, 'has', 'have')} finished."
    culprits = {
        w.rank: Behaviour("diverged", doing, doing, step, frames=scene.ranks[w.rank].stack_at(group, w.seq))
        for w in waits
    }
    return Finding("diverged", sentence(summary), "medium", culprits=culprits, next_steps=(step,))


def _mismatch(scene: Scene, group: Group, seq: int, everyone: Mapping[int, History], odd: set[int]) -> Finding:
    steps = {number: history[seq] for number, history in everyone.items() if seq in history}
    same_op = len({step.op for step in steps.values()}) == 1
    camps: defaultdict[str, list[int]] = defaultdict(list)
    for number, step in steps.items():
        camps[_at(step if same_op else replace(step, operands=""), whole=True)].append(number)
    who = clauses(
        [f"{name_ranks(ranks)} issued {what}" for what, ranks in sorted(camps.items(), key=lambda c: len(c[1]))]
    )
    advice = (
        "Pass the same sizes, dtype and root on every rank: pad, or exchange sizes first." if same_op else _SAME_CALLS
    )
    culprits = {
        number: Behaviour(
            "collective-mismatch",
            f"issued {what}",
            f"issued {what}",
            advice,
            frames=scene.ranks[number].stack_at(group, seq),
        )
        for what, numbers in camps.items()
        for number in numbers
        if number in odd
    }
    note = (
        f"{name_ranks(odd, 'differs', 'differ')} from the majority."
        if odd
        else "no side is a majority, so none is blamed."
    )
    summary = f"Ranks disagree at #{seq}{_of(group)}: {who}."
    return Finding(
        "collective-mismatch",
        summary,
        "high" if odd else "medium",
        "hang",
        culprits,
        divergence=Divergence(group.label, seq),
        evidence=(sentence(note),),
        next_steps=(advice,),
    )


def _split_sizes(scene: Scene, group: Group) -> Finding | None:
    """In an all-to-all the splits rightly differ. What one rank sends another must be what that one expects."""
    members = group.ranks()
    if not any(scene.memo.of(_has_splits, scene.ranks[n].calls) for n in members if n in scene.ranks):
        return None
    last = {n: scene.ranks[n].last_call(group) for n in members if n in scene.ranks}
    seq = min((call.seq for call in last.values() if call), default=0)
    calls = {n: call for n in last if (call := scene.ranks[n].call_in(group, seq)) and call.op == "all_to_all"}
    sends = {n: c.operands.input_splits for n, c in calls.items() if len(c.operands.input_splits) == len(members)}
    takes = {n: c.operands.output_splits for n, c in calls.items() if len(c.operands.output_splits) == len(members)}
    at = {number: index for index, number in enumerate(members)}
    wrong = [(a, b) for a in sends for b in takes if sends[a][at[b]] != takes[b][at[a]]]
    if not wrong:
        return None
    common = set.intersection(*map(set, wrong))
    pairs = clauses(
        [f"rank {a} sends {sends[a][at[b]]} to rank {b}, which expects {takes[b][at[a]]}" for a, b in wrong]
    )
    step, doing = (
        "Exchange the split sizes first, and derive both lists from that.",
        "passed splits that no peer agrees with",
    )
    culprits = {
        n: Behaviour("collective-mismatch", doing, doing, step, frames=scene.ranks[n].stack_at(group, seq))
        for n in common
        if len(common) == 1
    }
    summary = f"The splits of all_to_all #{seq}{_of(group)} disagree: {pairs}."
    return Finding(
        "collective-mismatch", summary, "high" if culprits else "medium", culprits=culprits, next_steps=(step,)
    )


def _has_splits(calls: tuple[Call, ...]) -> bool:
    return any(call.operands.input_splits for call in calls)


def _at(step: Step, *, whole: bool = False) -> str:
    return (step.demand if whole else step.op) + (f" at {place(step.site)}" if step.site else "")


def _where(step: Step) -> str:
    return place(step.site) if step.site else f"that {step.op}"


def _of(group: Group) -> str:
    return "" if group.label == "default" else f' of group "{group.label}"'
