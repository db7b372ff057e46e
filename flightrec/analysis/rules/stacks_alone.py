"""The counters are silent, or there are none. Then stacks say who waits, and a rank that is elsewhere is waited for."""

from collections.abc import Sequence

from flightrec.analysis.behaviour import behaviour_of, has_own_reason
from flightrec.analysis.finding import Finding
from flightrec.analysis.libraries import Inside, inside_a_library
from flightrec.analysis.rank import Rank
from flightrec.analysis.scene import Scene
from flightrec.analysis.wording import clauses
from flightrec.evidence.ranges import name_ranks, sentence
from flightrec.progress import STILL_S

_RECORD = "Counters tell more than stacks: start the job with `flightrec run`."


def stacks_alone(scene: Scene) -> Finding | None:
    ranks = [r for r in scene.ranks.values() if not (r.process.replica and r.has_left)] or scene.unnumbered
    if (scene.size == 1 and not scene.capture.file_context) or scene.duplicates or any(rank.gave_up for rank in ranks):
        return None
    counted = any(rank.process.ring for rank in ranks)
    if counted and (scene.waits or not scene.capture.stalled_s or not any(map(inside_a_library, ranks))):
        return None
    waiters = [rank for rank in ranks if _waits(rank)]
    numbers, places = {rank.number for rank in waiters}, {rank.frames for rank in waiters}
    # Without native frames, being on the same line as a waiter is the best sign of being one.
    numbers |= {rank.number for rank in ranks if rank.frames in places and not rank.native_frames and not rank.halted}
    waiters, others = ([rank for rank in ranks if (rank.number in numbers) is waits] for waits in (True, False))
    if not waiters:
        return _nobody_waits(scene, ranks) if any(r.frames for r in ranks) and not scene.capture.file_context else None
    if all(map(_was_woken, waiters)):
        summary = sentence(f"the job seems to be progressing: {_name(waiters)} left and entered calls while sampled.")
        return Finding("none", summary, "medium", kind="healthy")
    # One whose native frames are missing may wait too, in a call that looks like any other.
    odd = [rank for rank in others if has_own_reason(rank) or rank.native_frames or _is_not_asleep_on_a_lock(rank)]
    if scene.capture.file_context is not None:  # A dump has no more to go by than its frames.
        odd = [rank for rank in others if rank in odd or (rank.frames and not _may_wait_unseen(rank))]
    odd = [rank for rank in odd if has_own_reason(rank) or not rank.working] or odd
    doubt = "whether the rest are behind, or these have a call too many" if odd else "for whom, from stacks alone"
    if odd := odd if len(odd) <= len(waiters) else [rank for rank in odd if has_own_reason(rank)]:
        return _blame(scene, odd, waiters)
    summary, steps = sentence(f"{_who_waits(waiters)}. Cannot tell {doubt}."), _steps(scene)
    return Finding("unknown", summary, "low", waiters=tuple(waiters) if scene.ranks else (), next_steps=steps)


def _blame(scene: Scene, odd: list[Rank], waiters: list[Rank]) -> Finding:
    behaviours = [(rank, behaviour_of(rank)) for rank in odd]
    doing = [f"{_name([rank])} {behaviour.singular}{(behaviour.at or rank).where}" for rank, behaviour in behaviours]
    return Finding(
        cause=behaviours[0][1].cause,
        summary=sentence(f"{clauses(doing)}; {_who_waits(waiters)}."),
        confidence="medium",
        culprits={rank.number: behaviour for rank, behaviour in behaviours if scene.ranks},
        unnumbered=() if scene.ranks else tuple(behaviours),
        waiters=tuple(waiters) if scene.ranks else (),
        evidence=(
            "This is from stacks alone: the others are inside a collective, and it is not.",
            *(sentence(behaviour.evidence) + "." for _, behaviour in behaviours if behaviour.evidence),
        ),
        next_steps=(*dict.fromkeys(behaviour.next_step for _, behaviour in behaviours), *_look_further(scene)),
    )


def _nobody_waits(scene: Scene, ranks: list[Rank]) -> Finding | None:
    if scene.capture.trigger not in ("collect", "signal") and not _is_watched(scene):
        return None
    if (working := [rank for rank in ranks if rank.working or _was_woken(rank)]) and not _unseen(scene):
        summary = f"No rank waits for another, and {_name(working)} {'is' if len(working) == 1 else 'are'} running."
        return Finding("none", summary, "medium", kind="healthy")
    if _is_watched(scene) and not _unseen(scene):
        step = "Compare the ranks' stacks. If they are all in one place, look at what they share: a server or a disk."
        summary = "Nothing moves, yet no rank is inside a collective, so none is blamed."
        return Finding("no-progress", summary, "low", next_steps=(step,))
    summary = sentence(f"cannot tell: no rank here is inside a collective ({_name(ranks)}).")
    return Finding("unknown", summary, "low", kind="unknown", next_steps=_steps(scene))


def _waits(rank: Rank) -> bool:
    inside = inside_a_library(rank)
    if rank.halted or (rank.stack_changes and not (inside and inside.tid != rank.tid)):  # It may poll that thread.
        return False
    return rank.in_c10d or rank.is_on_a_device or (inside is not None and not _is_held_elsewhere(rank, inside))


def _is_held_elsewhere(rank: Rank, inside: Inside) -> bool:
    return inside.tid != rank.tid and not rank.is_in_jax and has_own_reason(rank)


def _is_watched(scene: Scene) -> bool:
    """Whether it runs under flightrec."""
    return any(rank.process.ring or rank.process.still_s is not None for rank in scene.ranks.values())


def _steps(scene: Scene) -> tuple[str, ...]:
    compare = "Check that every rank issues the same calls in one order, then the network and the devices."
    return (*_look_further(scene), compare if _is_watched(scene) else _RECORD)


def call_on_stack(rank: Rank) -> str:
    return inside.op if not rank.in_c10d and (inside := inside_a_library(rank)) else rank.op_on_stack


def _was_woken(rank: Rank) -> bool:
    """A thread that waits for Gloo sleeps until the call is done. Other backends' waiters spin, or poll."""
    if rank.process.still_s is not None and rank.process.still_s < STILL_S:
        return True
    if (inside := inside_a_library(rank)) is not None and not rank.in_c10d:
        return inside.sleeps and any(thread.woke for thread in rank.process.threads if thread.tid == inside.tid)
    polls = rank.is_on_a_device or rank.in_store or any("NCCL" in frame.function for frame in rank.native_frames)
    return rank.thread is not None and rank.thread.woke > 0 and not polls


def _may_wait_unseen(rank: Rank) -> bool:
    """In torch, or on a line of the user's own that may be `loss.item()`."""
    return "/torch/" in rank.frames[0].file or rank.frames[0] in rank.own_frames


def _is_not_asleep_on_a_lock(rank: Rank) -> bool:
    asleep = rank.thread is not None and "sleep" in rank.thread.syscall
    return rank.stack_changes or asleep


def _name(ranks: Sequence[Rank]) -> str:
    if ranks[0].process.rank is not None:
        return name_ranks(rank.number for rank in ranks)
    pids = ", ".join(f"{rank.process.id.pid}" for rank in ranks[:4]) + (", …" if len(ranks) > 4 else "")
    return f"pids {pids}" if len(ranks) > 1 else f"pid {pids} on {ranks[0].process.id.host or 'its node'}"


def _who_waits(waiters: list[Rank]) -> str:
    places = dict.fromkeys((call_on_stack(rank), rank.where) for rank in waiters)
    together = [[rank for rank in waiters if (call_on_stack(rank), rank.where) == place] for place in places]
    return clauses(
        [
            f"{_name(ranks)} {'waits' if len(ranks) == 1 else 'wait'} in {call_on_stack(ranks[0])}{ranks[0].where}"
            for ranks in sorted(together, key=len, reverse=True)
        ]
    )


def _unseen(scene: Scene) -> set[int]:
    return scene.expected - scene.ranks.keys()


def _look_further(scene: Scene) -> tuple[str, ...]:
    if not (unseen := _unseen(scene)):
        return ()
    step = "Run `flightrec collect --pid` on every node, and `flightrec analyze` on the results."
    step = "Run every node under flightrec." if _is_watched(scene) else step
    return (f"{sentence(name_ranks(unseen, 'was', 'were'))} not seen. {step}",)
