"""The first process to fail for a reason of its own, and the faults that are only its echoes."""

from dataclasses import replace

from flightrec.analysis.casualty import Casualty
from flightrec.analysis.failure_origin import origin_of_exception
from flightrec.analysis.finding import Behaviour, Finding
from flightrec.analysis.helper_crashes import waits_for_dead_helper
from flightrec.analysis.scene import Scene
from flightrec.analysis.wording import who_waits
from flightrec.evidence.ranges import name_ranks, sentence
from flightrec.evidence.records import CUT_OFF, Fault

# A death is noticed a moment after its sockets close, so its echoes can seem to come first.
_NOTICE_LAG_S = 0.5
DISAGREEMENTS = ("collective-mismatch", "diverged", "duplicate-rank", "wrong-world-size")


def crash(scene: Scene) -> Finding | None:
    if scene.capture.trigger != "fault" or not scene.casualties:
        return None
    everyone = [casualty for casualty in scene.casualties if not casualty.fault.minor or not casualty.fault.child]
    # A scheduler that ends a job picks no culprit by the order in which it does so.
    everyone = [c for c in everyone if c.nature != "ended" or c.fault.by_launcher or not c.fault.minor]
    everyone = [casualty for casualty in everyone if not _is_killed_later(casualty, everyone[0])]
    if scene.capture.file_context is not None:
        everyone = _in_a_log(scene, everyone)
    if not everyone or everyone[0].nature == "timeout":
        return None
    own = _own(everyone)
    if not own:
        return _ended(scene, everyone)
    first = own[0]
    alike = [casualty for casualty in own if casualty is first or casualty.is_like(first)]
    if _covers_the_job(scene, alike):
        return _all_alike(scene, first)
    return blame(scene, [casualty for casualty in alike if casualty is first or not casualty.fault.late])


def _in_a_log(scene: Scene, everyone: list[Casualty]) -> list[Casualty]:
    """Lines are only roughly in order. An error of its own beats a timeout, unless it is known to be the later."""
    everyone = [casualty for casualty in everyone if not casualty.fault.late]
    first = everyone[0] if everyone else None
    own = [casualty for casualty in everyone if casualty.nature == "own" and casualty.fault.how != "exit"]
    if first is not None and first.nature == "timeout" and own and own[0].fault.id.host != first.fault.id.host:
        return [*own, *(casualty for casualty in everyone if casualty.nature != "own")]
    return sorted(everyone, key=lambda casualty: casualty.nature != "timeout") if not own else everyone


def hidden_exception(scene: Scene, hang: Finding) -> Finding | None:
    """An exception that a blocked clean-up keeps from being printed, where it explains the hang."""
    found = [
        Casualty(Fault(rank.process.id, "exception", 0, rank.number, exceptions=chain), "own", rank.process, False)
        for rank in scene.ranks.values()
        for chain in rank.process.raising[:1]
        if not any(map(origin_of_exception, chain))
    ]
    # A rank that is plainly behind for another reason is not excused by a waiter's exception.
    if hang.culprits and hang.cause not in (*DISAGREEMENTS, "wait-cycle"):
        found = [casualty for casualty in found if casualty.fault.rank in hang.culprits]
    if not found:
        return None
    alike = [casualty for casualty in found if casualty.is_like(found[0])]
    finding = _all_alike(scene, found[0]) if _covers_the_job(scene, alike) else blame(scene, found)
    blocked = scene.ranks[found[0].fault.rank or 0].where
    note = f"The exception has not been printed, because the clean-up after it is blocked{blocked}."
    note = "It was printed only when the clean-up after it gave up waiting." if scene.capture.file_context else note
    step = "Keep collectives and other blocking calls out of `finally`: after an error, the peers are not there."
    return replace(
        finding,
        cause="hidden-exception",
        summary=f"{finding.summary} Its clean-up is blocked{blocked}, so the job hangs.",
        evidence=(note, *finding.evidence),
        next_steps=(*finding.next_steps, step),
    )


def dead_helper(scene: Scene, hang: Finding) -> Finding | None:
    """A helper's crash, where its rank still waits for it and that is why the job stands."""
    if hang.kind != "hang" or hang.cause in DISAGREEMENTS:
        return None
    found: dict[int, Casualty] = {}
    for casualty in scene.helper_crashes:
        rank = None if casualty.fault.rank is None else scene.ranks.get(casualty.fault.rank)
        if rank is None or (hang.culprits and rank.number not in hang.culprits):
            continue
        if waits_for_dead_helper(rank, casualty.fault, casualty.process):
            found[rank.number] = casualty
    if not found:
        return None
    finding = blame(scene, list(found.values()))
    where = scene.ranks[next(iter(found))].where
    step = f"Give the wait{where} a timeout, or use `concurrent.futures`, which notices that a worker has died."
    return replace(
        finding,
        summary=f"{finding.summary} Its rank still waits for it{where}, so the job hangs.",
        next_steps=(*finding.next_steps, step),
    )


def blame(scene: Scene, casualties: list[Casualty]) -> Finding:
    first, fault = casualties[0], casualties[0].fault
    behaviours = {c.fault.rank: Behaviour(c.cause, c.what(), c.what(), c.next_step()) for c in reversed(casualties)}
    culprits = {rank: behaviour for rank, behaviour in behaviours.items() if rank is not None}
    alike = {c.fault.rank for c in casualties if c.fault.rank is not None and c.is_like(first)}
    waits = who_waits(
        scene, (w for w in scene.all_waits() if w.rank not in culprits and not w.absent.isdisjoint(culprits))
    )
    return Finding(
        cause=first.cause,
        summary=_with_full_stop(sentence(f"{first.who(alike)} {first.what()}")),
        confidence="high" if fault.status or fault.signal or fault.exceptions else "medium",
        kind="crash",
        culprits=culprits,
        nameless=behaviours.get(None),
        casualties=tuple(casualties),
        evidence=(
            *(["It went first."] if fault.how == "exit" else []),
            *first.evidence(),
            *([sentence(waits) + "."] if waits else []),
        ),
        next_steps=(first.next_step(),),
    )


def _with_full_stop(text: str) -> str:
    return text if text.endswith((".", "!", "?")) else text + "."


def _own(everyone: list[Casualty]) -> list[Casualty]:
    own = [casualty for casualty in everyone if casualty.nature == "own" and not casualty.fault.minor]
    # A child that its rank has outlived is not why another rank failed.
    failed = {casualty.fault.rank for casualty in own if not casualty.fault.child}
    own = [casualty for casualty in own if casualty.fault.rank in failed] or own
    # A waiter that catches the backend's error, and exits, leaves nothing to show that it is an echo.
    own = [casualty for casualty in own if not (casualty.fault.status and casualty.ahead)] or own
    # A held process harms nobody. So one that died unheld at about the same time did not die of it.
    unheld = [c for c in own if c.fault.how == "exit" and c.fault.at_s - own[0].fault.at_s < _NOTICE_LAG_S]
    if unheld and not unheld[0].fault.late and own[0].fault.how == "signal" and own[0].fault.signal == "SIGABRT":
        own = [unheld[0], *(casualty for casualty in own if casualty is not unheld[0])]
    if own and not (everyone[0].nature == "ended" and everyone[0].fault.at_s < own[0].fault.at_s and own[0].ahead):
        return own
    # One rank that was told to end, while the rest were not.
    first_echo = next((c.fault.at_s for c in everyone if c.nature != "ended"), None)
    ended = [c for c in everyone if c.nature == "ended"]
    unasked = [c for c in ended if not c.fault.by_launcher]
    before = [c for c in ended if first_echo is not None and c.fault.at_s < first_echo + _NOTICE_LAG_S][:1]
    return unasked if len(unasked) == 1 and len(everyone) > 1 else before if not unasked else []


def _is_killed_later(casualty: Casualty, first: Casualty) -> bool:
    """A rank that was alive at the capture is not what the others had lost."""
    alive = casualty.process is not None and casualty.process.state != "exited"
    later = casualty.fault.late and casualty.fault.at_s - first.fault.at_s > _NOTICE_LAG_S
    return alive and later and casualty.fault.how == "exit" and bool(casualty.fault.signal)


def _ended(scene: Scene, everyone: list[Casualty]) -> Finding | None:
    told = [casualty.fault for casualty in everyone if casualty.nature == "ended" and not casualty.fault.by_launcher]
    if len(told) == 1 and scene.size > 1:
        return blame(scene, [casualty for casualty in everyone if casualty.fault is told[0]])
    return stopped(scene, told[0].signal) if told else None


def stopped(scene: Scene, signal: str) -> Finding:
    summary = f"The job was ended from outside, by {signal}. It had not been seen to be stuck."
    rings = [ring for rank in scene.ranks.values() if (ring := rank.process.ring) and ring.calls and ring.ages_s]
    evidence = tuple(
        f"Its last call, {ring.calls[-1].op} #{ring.calls[-1].seq}, came {max(ring.ages_s[-1], 0):.1f} s before."
        for ring in sorted(rings, key=lambda ring: ring.ages_s[-1])[:1]
    )
    step = "If you did not end it, ask the scheduler why: a time limit, preemption, or a node being drained."
    return Finding("signal-from-outside", summary, "high", kind="stopped", evidence=evidence, next_steps=(step,))


def _covers_the_job(scene: Scene, alike: list[Casualty]) -> bool:
    ranks = {casualty.fault.rank for casualty in alike}
    if (
        file_context := scene.capture.file_context
    ) is not None:  # A launcher ends the ranks that are slower to reach the bug.
        return len(alike) > 1 and (2 * len(alike) > scene.size or len(alike) >= file_context.local_size > 0)
    if alike[0].fault.status:  # The launcher ends the ranks that are a moment slower to leave.
        told = [c for c in scene.casualties if c.nature == "ended" and not c.ahead]
        ranks |= {c.fault.rank for c in told if c.fault.at_exit}
    return len(scene.reachable) > 1 and ranks >= scene.reachable


def _all_alike(scene: Scene, first: Casualty) -> Finding:
    ranks = [c.fault.rank for c in scene.casualties if c.is_like(first) and c.fault.rank is not None]
    who = "Several processes" if not ranks else sentence(name_ranks(ranks))
    who = who if scene.capture.file_context else f"All {name_ranks(scene.reachable)}"
    summary = f"{who} failed alike, so none is blamed: {first.each()} {first.what()}"
    return Finding(
        cause=first.cause,
        summary=_with_full_stop(summary),
        confidence="high",
        kind="crash",
        casualties=(first,),
        evidence=tuple(first.evidence()),
        next_steps=("The fault is in what the ranks share: code, settings or data.", first.next_step()),
    )


def only_echoes(scene: Scene, hang: Finding) -> Finding:
    """Every fault that was seen is an echo. The waiting says of whom, or nothing does."""
    gone = {
        number: behaviour
        for number, behaviour in hang.culprits.items()
        if hang.cause in DISAGREEMENTS or scene.ranks[number].has_left
    }
    if hang.cause in DISAGREEMENTS or (gone and gone.keys() == hang.culprits.keys()):
        return replace(hang, kind="crash")
    first = scene.casualties[0]
    summary = sentence(f"{first.who()} {first.what()}").rstrip(".")
    if first.fault.output == (CUT_OFF,):
        summary += ". A rank that only waits ends so too, and what came before is not in this log."
        return Finding("unknown", summary, "low", "crash", next_steps=("Give flightrec the whole log.",))
    return Finding(
        cause="unknown",
        summary=f"{summary}. That is a reaction to a peer, and flightrec cannot tell which.",
        confidence="low",
        kind="crash",
        casualties=(first,),
        evidence=tuple(first.evidence()),
        next_steps=("Look for a rank that left its group early or passed other sizes, and check the network.",),
    )
