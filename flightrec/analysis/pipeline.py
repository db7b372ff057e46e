"""A capture in, a verdict out."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import msgspec

from flightrec.analysis import own_errors
from flightrec.analysis.aftermath import consequences, first_fault
from flightrec.analysis.finding import Behaviour, Finding
from flightrec.analysis.quotes import quotes_for
from flightrec.analysis.rank import Rank
from flightrec.analysis.replicas import with_replicas, with_the_jobs_words_marked
from flightrec.analysis.rules import crash as crash_module
from flightrec.analysis.rules import nobody
from flightrec.analysis.rules.after_the_fact import silent_ranks, without_waiters
from flightrec.analysis.rules.cycle import cycle
from flightrec.analysis.rules.dead_threads import with_dead_threads
from flightrec.analysis.rules.divergence import divergence
from flightrec.analysis.rules.laggards import laggards
from flightrec.analysis.rules.lost import lost_node, name_node
from flightrec.analysis.rules.phases import overrun, step_of, with_step_and_phase
from flightrec.analysis.rules.ras import nccl_ras
from flightrec.analysis.rules.stacks_alone import call_on_stack, stacks_alone
from flightrec.analysis.rules.stalled_device import stalled_device
from flightrec.analysis.rules.start_up import misconfigured
from flightrec.analysis.scene import Scene
from flightrec.analysis.stragglers import stragglers
from flightrec.analysis.wording import clauses, op_of
from flightrec.evidence.frames import site_of, user_frames
from flightrec.evidence.ranges import name_ranks, sentence
from flightrec.evidence.records import Capture, Frame, Process, ProcessId
from flightrec.evidence.verdict import Culprit, MissingNode, Site, StackClass, State, Straggler, Verdict, Waiting
from flightrec.progress import Wait

# In order: the first that gives a finding decides.
_RULES: tuple[Callable[[Scene], Finding | None], ...] = (
    crash_module.crash,
    stacks_alone,
    without_waiters,
    nobody.nothing_recorded,
    nobody.progressing,
    misconfigured,
    nobody.duplicate_ranks,
    nobody.suspended,
    divergence,
    nobody.nobody_waits,
    stalled_device,
    laggards,
    cycle,
)
# The verdict is the conclusion. Everything else is in the evidence and the report.
_MOST_FRAMES = 4
_MOST_NATIVE_FRAMES = 3
_MOST_CLASSES = 6
_MOST_LINES = 12
_MOST_NODES = 64
_MOST_WAITS = 64


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    in_one_row: Verdict  # With ranks numbered as the evidence has them, across any replicas.


def analyze(capture: Capture, state: State) -> Verdict:
    return judge(capture, state).verdict


def judge(capture: Capture, state: State) -> Judgement:
    """It never raises: the evidence must be stored and shown whatever is wrong with the rules."""
    try:
        in_one_row = _in_one_row(with_the_jobs_words_marked(capture), state)
        return Judgement(with_replicas(in_one_row, capture), in_one_row)
    except Exception as error:
        verdict = own_errors.without_analysis(capture, state, error)
        return Judgement(verdict, verdict)


def _in_one_row(capture: Capture, state: State) -> Verdict:
    scene, failures = Scene.of(capture), own_errors.Failures()
    finding = _decide(scene, failures)
    if failures.notes:  # The rule that failed might have named somebody else.
        finding = replace(finding, confidence="low")
    for amend in (silent_ranks, nccl_ras, overrun, with_dead_threads, with_step_and_phase):
        finding = failures.attempt(amend, scene, finding) or finding
    late = tuple(stragglers(scene))[:_MOST_CLASSES] if finding.kind == "healthy" and not capture.file_context else ()
    finding = _with_straggler(finding, late[0]) if late else finding
    return Verdict(
        kind=finding.kind,
        cause=finding.cause,
        confidence=finding.confidence,
        state=state,
        attempt=max((rank.process.id.attempt for rank in scene.ranks.values()), default=0),
        summary=finding.summary,
        stalled_s=round(
            max([capture.stalled_s, *(c.fault.stalled_s for c in scene.casualties[:1] if not c.fault.late)]), 1
        ),
        step=step_of(scene, finding),
        divergence=finding.divergence,
        culprits=tuple(_with_its_step(scene, culprit) for culprit in _culprits(scene, finding)),
        waiting=tuple(_waiting(scene, finding)) if finding.kind in ("hang", "crash") else (),
        stacks=_stack_classes(scene),
        stragglers=late,
        fault=first_fault(finding.casualties[0]) if finding.casualties else None,
        consequences=consequences(scene, finding),
        missing=tuple(MissingNode(node.host, node.ranks) for node in scene.missing[:_MOST_NODES]),
        quotes=quotes_for(scene, finding),
        evidence=(
            *failures.notes,
            *_absences(scene),
            *_devices(scene),
            *finding.evidence[:_MOST_LINES],
            *list(_asides(scene, finding))[:_MOST_LINES],
        ),
        next_steps=finding.next_steps[:_MOST_LINES],
    )


def _decide(scene: Scene, failures: own_errors.Failures) -> Finding:
    findings = (failures.attempt(rule, scene) for rule in _RULES)
    finding = next(filter(None, findings), None) or nobody.undecided(scene)
    if finding.casualties or finding.kind in ("healthy", "stopped") or finding.cause == "node-lost":
        return finding
    # A rank that has just lost a peer tears down, and would look like one that has left.
    explained = finding.cause in crash_module.DISAGREEMENTS[:2] or (
        finding.culprits and "echo" not in scene.victims.values()
    )
    if not explained and (lost := failures.attempt(lost_node, scene)):
        return lost
    for override in (crash_module.hidden_exception, crash_module.dead_helper):
        if crash := failures.attempt(override, scene, finding):
            return crash
    natures = {*scene.victims.values(), *(c.nature for c in scene.casualties if scene.capture.file_context)}
    natures |= {"timeout"} if scene.capture.file_context and scene.waits else set()
    crashed = scene.capture.trigger == "fault" and bool(scene.casualties) and "timeout" not in natures
    if not crashed:
        return finding
    return failures.attempt(crash_module.only_echoes, scene, finding) or finding


def _with_straggler(finding: Finding, late: Straggler) -> Finding:
    cost = f"which cost {late.lost_s:.1f} s, {late.share:.0%} of the time"
    note = (
        f"Rank {late.rank} is a straggler: it was the last to arrive at {late.times_last} recent collectives, {cost}."
    )
    step = f"Compare rank {late.rank} with the others: its data, its extra duties, its CPU and its device."
    return replace(finding, summary=f"{finding.summary} {note}", next_steps=(step,))


def _culprits(scene: Scene, finding: Finding) -> Iterator[Culprit]:
    failed = {casualty.fault.rank: casualty for casualty in reversed(finding.casualties)}
    named: list[tuple[int | None, Behaviour]] = [*sorted(finding.culprits.items())]
    for number, behaviour in named + ([(None, finding.nameless)] if finding.nameless else []):
        if (casualty := failed.get(number)) is not None:
            where, python = casualty.fault.id, [frame for frame in casualty.frames if not frame.native]
            # Up to the frame that matters, which may lie under a few of the C library's.
            depth = casualty.native.index(casualty.origin) if casualty.origin else 0
            first, rest = casualty.native[depth : depth + 1], casualty.native[depth + 1 : depth + _MOST_NATIVE_FRAMES]
            frames = (*first, *(frame for frame in rest if not frame.function.startswith("??")), *_few(python))
            if number is not None or where.host or where.pid:
                place = where.host or None, where.pid or None, site_of(python)
                yield Culprit(number, *place, behaviour.cause, behaviour.singular, frames)
        elif number is not None:
            unheard = Rank(number, Process(ProcessId(0, "", 0, 0), "sleeping"))
            yield _culprit(scene.ranks.get(number, unheard), behaviour)
    for rank, behaviour in finding.unnumbered:
        yield msgspec.structs.replace(_culprit(rank, behaviour), rank=rank.process.rank)


def _with_its_step(scene: Scene, culprit: Culprit) -> Culprit:
    rank = None if culprit.rank is None else scene.ranks.get(culprit.rank)
    return (
        msgspec.structs.replace(culprit, step=rank.process.step, phase=rank.process.phase or None) if rank else culprit
    )


def _culprit(rank: Rank, behaviour: Behaviour) -> Culprit:
    rank = behaviour.at or rank
    frames = (
        behaviour.frames
        or rank.frames
        or (rank.call_stack(rank.calls[-1]) if rank.process.state == "exited" and rank.calls else ())
    )
    where = rank.process.id
    place = where.host or None, where.pid or None, site_of(frames)
    return Culprit(rank.number, *place, behaviour.cause, behaviour.singular, _few(frames))


def _waiting(scene: Scene, finding: Finding) -> Iterator[Waiting]:
    together: defaultdict[object, list[Wait]] = defaultdict(list)
    for wait in scene.all_waits():
        if wait.rank not in finding.culprits or finding.cause == "wait-cycle":
            together[wait.channel.group, wait.channel.peer, wait.seq, op_of(scene, wait)].append(wait)
    # The nearest to the culprits must not be among what is cut.
    every, blamed = (
        sorted(together.values(), key=lambda waits: (not waits[0].absent, -len(waits))),
        [*finding.culprits][:64],
    )
    near = [waits for waits in every[_MOST_WAITS:] if not waits[0].absent.isdisjoint(blamed)]
    for waits in (*near[:_MOST_WAITS], *every[:_MOST_WAITS]):
        first = waits[0]
        rank, call = scene.ranks[first.rank], scene.call(first)
        yield Waiting(
            ranks=tuple(wait.rank for wait in waits),
            group=first.channel.group.label,
            seq=first.seq,
            op=op_of(scene, first),
            backend=first.channel.group.backend,
            torch_seq=call.torch_seq if call else None,
            waits_for=tuple(sorted(first.absent)),
            # On a GPU, backward issues its collectives from a thread with no Python frames.
            site=(site_of(rank.call_stack(call)) if call else None) or rank.site,
        )
    alike: defaultdict[tuple[str, Site | None], list[int]] = defaultdict(list)
    for rank in finding.waiters:
        alike[call_on_stack(rank), rank.site].append(rank.number)
    for (op, site), ranks in alike.items():
        yield Waiting(tuple(ranks), "", 0, op, "", None, tuple(sorted(finding.culprits)), site)


def _stack_classes(scene: Scene) -> tuple[StackClass, ...]:
    equal: defaultdict[tuple[Frame, ...], list[int]] = defaultdict(list)
    for rank in scene.ranks.values():
        if rank.frames:
            equal[rank.frames].append(rank.number)
    rarest_first = sorted(equal.items(), key=lambda item: (len(item[1]), item[1]))
    kept = rarest_first[:-1][: _MOST_CLASSES - 1] + rarest_first[-1:]
    return tuple(StackClass(tuple(ranks), _few(frames)) for frames, ranks in kept)


def _few(frames: Sequence[Frame]) -> tuple[Frame, ...]:
    """The innermost frame, and the innermost of the user's own."""
    own = user_frames(frames)
    return tuple(([] if own[:1] == list(frames[:1]) else [*frames[:1]]) + own)[:_MOST_FRAMES] or tuple(frames[:1])


def _absences(scene: Scene) -> Iterator[str]:
    if scene.missing:
        silences = [name_node(n) + (f", silent for {n.silent_s:.0f} s" if n.silent_s else "") for n in scene.missing]
        yield f"Missing from this capture: {clauses(silences)}."


def _devices(scene: Scene) -> Iterator[str]:
    for device in [d for d in scene.capture.devices if d.xids or d.ecc_errors or d.error][:4]:
        ranks = [
            n for n, r in scene.ranks.items() if r.process.id.host == device.host and r.process.id.pid in device.pids
        ]
        signs = [f"Xid {', '.join(map(str, device.xids))}"] if device.xids else []
        signs += [f"{device.ecc_errors} uncorrected ECC errors"] if device.ecc_errors else []
        whose = f" ({name_ranks(ranks)})" if ranks else ""
        signs += [device.error] if device.error else []
        yield f"GPU {device.index} on {device.host}{whose} reports {' and '.join(signs)}."


def _limits_of_files(scene: Scene, finding: Finding) -> Iterator[str]:
    unseen = [number for number in finding.culprits if number not in scene.ranks or not scene.ranks[number].frames]
    if finding.kind == "hang" and unseen:
        yield f"These files cannot tell what {name_ranks(unseen, 'was', 'were')} doing."
    elif finding.kind == "crash" and finding.casualties:
        yield "The log cannot tell what the other threads and ranks were doing at that moment."


def _edited_files(scene: Scene, finding: Finding) -> Iterator[str]:
    stacks = [casualty.frames for casualty in finding.casualties]
    stacks += [scene.ranks[number].frames for number in finding.culprits if number in scene.ranks]
    names = set()
    for frames in {id(frames): frames for frames in stacks}.values():
        names |= {frame.file.rpartition("/")[2] for frame in user_frames(frames) if frame.edited}
    for name in sorted(names):
        yield f"{name} has changed since the job started, so it is not quoted. Line numbers are the earlier version's."


def _asides(scene: Scene, finding: Finding) -> Iterator[str]:
    """What else bears on the verdict, and what the capture lacks, so that nobody takes silence for health."""
    if scene.capture.trigger == "stop" and finding.kind != "stopped":
        by = f" by {scene.capture.stop_signal}" if scene.capture.stop_signal else ""
        yield f"The job was ended{by} while it was stuck. The stacks are from before that."
    for casualty in scene.casualties:
        if casualty.fault.minor and casualty.fault.child and casualty.fault.rank in finding.culprits:
            yield f"Earlier, {casualty.who()} {casualty.what()}"
    for casualty in scene.helper_crashes:
        is_blamed = any(casualty is each for each in finding.casualties)
        if not is_blamed and (casualty.fault.rank is None or casualty.fault.rank in finding.culprits):
            yield f"Earlier, {casualty.who()} {casualty.what()}, and the job went on."
    yield from _edited_files(scene, finding)
    for casualty in finding.casualties[:1]:
        if casualty.fault.how == "signal" and casualty.process and not casualty.native:
            yield from (f"Not captured: {note}." for note in casualty.process.notes)
    if scene.capture.file_context is not None:
        yield from (sentence(note) + "." for note in scene.capture.notes)
        yield from _limits_of_files(scene, finding)
    if finding.kind == "crash" or scene.capture.file_context is not None:
        return
    yield from (sentence(note) + "." for note in scene.capture.notes)
    unrecorded = scene.unrecorded & scene.reachable
    if unrecorded and any(rank.process.ring for rank in scene.ranks.values()):
        yield sentence(name_ranks(unrecorded, "is", "are")) + " not recorded."
    noted: defaultdict[str, list[int]] = defaultdict(list)
    for rank in scene.ranks.values():
        for note in rank.process.notes if not rank.frames or not rank.process.ring else ():
            noted[note].append(rank.number)
    yield from (f"{sentence(name_ranks(ranks))}: {note}." for note, ranks in noted.items())
