"""What only files that a job left behind call for: silence as evidence, and a log's end."""

import re
from dataclasses import replace

from flightrec.analysis.finding import Behaviour, Finding
from flightrec.analysis.scene import Scene
from flightrec.analysis.wording import who_waits
from flightrec.evidence.frames import folded
from flightrec.evidence.ranges import name_ranks, sentence
from flightrec.evidence.records import FileContext

RECORD_IT = "Start the job with `flightrec run` next time, for every rank's stack at that moment."

_STALL_GAPS = 5
_SHORTEST_STALL_S = 120.0
_WAITING = re.compile(
    r"^(?:_*(?:syscall|futex|pthread_|lll_|GI_|sem_|new_sem|do_futex|poll|epoll|clock_nanosleep|nanosleep|sched_yield)"
    r"|absl::|Absl|std::(?:__1::)?(?:condition_variable|mutex|this_thread)|\?\?)"
)


def without_waiters(scene: Scene) -> Finding | None:
    """Nothing in the files shows a rank to be waiting."""
    file_context = scene.capture.file_context
    if file_context is None or scene.waits:
        return None
    echoes = bool(scene.casualties) and all(casualty.nature == "echo" for casualty in scene.casualties)
    if echoes and file_context.ended_first and not scene.capture.missing:
        return _ended(file_context)
    if any(rank.gave_up for rank in scene.ranks.values()) or scene.casualties:
        return None
    if scene.capture.missing:
        host = scene.capture.missing[0].host
        step = f"Ask the scheduler about {host} (`scontrol show node`), and exclude it when you start again."
        return Finding("node-lost", f"Node {host} failed, the scheduler says.", "high", "crash", next_steps=(step,))
    if queued := [number for number, rank in scene.ranks.items() if rank.process.queued]:
        summary = sentence(f"{name_ranks(queued, 'waits', 'wait')} for the backend. Cannot tell for whom.")
        return Finding("stuck-in-collective", summary, "low", next_steps=(RECORD_IT,))
    if any(process.stacks for process in scene.capture.processes):
        return _from_a_stack(scene)
    if file_context.ended_by:
        return _ended(file_context)
    if file_context.finished is not None:
        return Finding("none", "The job ran to its end, and the log shows no fault.", "medium", "healthy")
    if file_context.dumps:
        summary = "No rank has a call open in these dumps, and none is behind."
        return Finding(
            "none", summary, "low", "healthy", next_steps=("If the job was stuck, it was elsewhere. " + RECORD_IT,)
        )
    summary = (
        "Cannot tell: the log shows no fault and no end. A job that still runs, or hangs in silence, looks like this."
    )
    return Finding(
        "unknown", summary, "low", "unknown", next_steps=("If it is still there: `flightrec collect --pid PID`.",)
    )


def _ended(file_context: FileContext) -> Finding:
    gap_s, usual_s, how = (
        file_context.last_gap_s,
        file_context.usual_gap_s,
        f"ended from outside ({file_context.ended_by})",
    )
    step = "If you did not end it, ask the scheduler why. For a time limit, ask for longer, or save before it."
    if gap_s is None or usual_s is None:
        doubt = "The log has no times on its steps, so it cannot show whether the job was stuck by then."
        return Finding(
            "signal-from-outside", f"The job was {how}.", "low", "stopped", evidence=(doubt,), next_steps=(step,)
        )
    limit_s = max(_STALL_GAPS * usual_s, _SHORTEST_STALL_S)
    pace = f"Its last step came {max(gap_s, 0):.0f} s before, and steps came about every {usual_s:.0f} s."
    zone = max(limit_s, 3600) <= gap_s < 15 * 3600 and gap_s % 3600 <= 1.5 * usual_s
    if gap_s <= limit_s or zone:
        notes = (
            pace,
            *(["That is whole hours and one step, so the two clocks are taken to be in different zones."] * zone),
        )
        summary = f"The job was {how} while it was progressing."
        return Finding("signal-from-outside", summary, "medium", "stopped", evidence=notes, next_steps=(step,))
    summary = (
        f"The job had made no progress for {gap_s:.0f} s when it was {how}. The log cannot tell which rank held it."
    )
    return Finding("no-progress", summary, "medium", evidence=(pace,), next_steps=(RECORD_IT,))


def _from_a_stack(scene: Scene) -> Finding:
    process = next(process for process in scene.capture.processes if process.stacks)
    threads = [thread for thread in process.stacks[-1].threads if thread.frames]
    main = next((thread for thread in threads if thread.tid == process.id.pid), threads[0])
    inside = next((frame for frame in main.frames if not _WAITING.search(frame.function)), main.frames[0])
    locked = any(re.search("[Mm]utex|lll_lock", frame.function) for frame in main.frames[: main.frames.index(inside)])
    summary = f"A thread {'waits for a mutex' if locked else 'is'} in {folded(inside.function)}."
    lacks = "who holds it" if locked else "what it waits for, or whether it moves"
    step = "Take every thread's stack in every process, twice: `flightrec collect --pid PID`, or `thread apply all bt`."
    return Finding("unknown", f"{summary} These stacks cannot tell {lacks}.", "low", next_steps=(step,))


def silent_ranks(scene: Scene, finding: Finding) -> Finding:
    """Every rank that waits says so sooner or later. Where nearly all have, the few that have not are awaited."""
    file_context = scene.capture.file_context
    if (
        file_context is None
        or finding.culprits
        or finding.cause not in ("unknown", "stuck-in-collective")
        or finding.kind != "hang"
    ):
        return finding
    waiters = {n for n, rank in scene.ranks.items() if rank.in_c10d or rank.process.queued or n in scene.waits}
    circles = {frozenset(g.ranks()) for g in {wait.channel.group for wait in scene.all_waits() if wait.unseen}}
    gave_up = [number for number, rank in scene.ranks.items() if rank.gave_up]
    if gave_up and not scene.waits:
        circles = {frozenset(scene.expected)}
    recorded = {number for number, rank in scene.ranks.items() if rank.process.ring}
    silences = {circle: circle - waiters - recorded for circle in circles}
    everyone = frozenset().union(*silences.values())
    if not everyone:
        return finding
    few = frozenset().union(*(silent for circle, silent in silences.items() if _are_few(silent, circle, file_context)))
    dialled = any("connect to" in raised.message for c in scene.casualties for raised in c.fault.exceptions)
    waiting = who_waits(scene, scene.all_waits()) or f"{name_ranks(gave_up)} gave up waiting"
    lacks = (
        ("left no dump",) * 2
        if file_context.dumps
        else ("never said that it was waiting", "never said that they were waiting")
    )
    if not few or not file_context.whole or dialled or (file_context.dumps and len(everyone) > 1):
        summary = f"{waiting}. Cannot tell for whom: there is nothing from {name_ranks(everyone)}."
        wanted = "dumps" if file_context.dumps else "whole log"
        step = f"Give flightrec every node's {wanted}, or look at those ranks first."
        return replace(
            finding, cause="unknown", summary=sentence(summary), confidence="low", next_steps=(step, RECORD_IT)
        )
    step = f"Read the last output of {name_ranks(few)}, and find what it does that the others do not."
    doubt = "This rests on silence: it holds if these files are whole, and no rank was merely slower to say so."
    return Finding(
        cause="absent",
        summary=sentence(f"{name_ranks(few, *lacks)}; {waiting}."),
        confidence="medium",
        culprits=dict.fromkeys(few, Behaviour("absent", *lacks, step)),
        evidence=(doubt,),
        next_steps=(step, RECORD_IT),
    )


def _are_few(silent: frozenset[int], circle: frozenset[int], file_context: FileContext) -> bool:
    """A whole node's ranks are silent when its log is missing."""
    node = min(file_context.local_size or 4, 4)
    if node > 1 and any(silent >= set(range(rank, rank + node)) for rank in silent if rank % node == 0):
        return False
    if len(silent) > 1 and not (file_context.dumps or (file_context.saw_the_start and file_context.saw_the_end)):
        return False
    return 3 * len(silent) <= len(circle) or (
        len(circle) == 2 == len(silent) + 1 and (file_context.saw_the_end or file_context.dumps)
    )
