"""`report.txt`: the conclusion, then every counter and every thread, with equal ones printed once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from flightrec.evidence.frames import folded, user_frames
from flightrec.evidence.ranges import name_ranks, ranges, sentence
from flightrec.evidence.records import Capture, Channel, Frame, Group, Process, ProcessId, Raised, ThreadStack
from flightrec.evidence.verdict import Verdict
from flightrec.reports.lines import Line, plain
from flightrec.reports.terminal import conclusion

_TRIGGERS = {
    "timeout": "the timeout",
    "collect": "flightrec collect",
    "signal": "a signal",
    "fault": "a fault",
    "stop": "being told to end",
}


def full_report(job: str, verdict: Verdict, capture: Capture) -> str:
    owners = {process.id: process.rank for process in capture.processes}
    sections = {
        "Faults, in order": _faults(capture),
        "Processes": _processes(capture, owners),
        "Counters": _counters(capture),
        "GPUs": gpu_lines(capture),
        "Threads (innermost frame first; > marks the job's own code)": _threads(verdict, capture, owners),
        "Not captured": _notes(capture, owners),
    }
    about = f'Job "{job}", attempt {verdict.attempt}. Captured at {capture.time}, on {_TRIGGERS[capture.trigger]}.'
    lines: list[Line] = [*conclusion(verdict, whole=True), [], [(about, "")]]
    for title, section in sections.items():
        if body := list(section):
            lines += [[], [(title, "")], *([(text, "")] for text in body)]
    return plain(lines)


def _who(process: Process, owners: dict[ProcessId, int | None]) -> str:
    if process.rank is not None:
        return f"rank {process.rank}"
    parent = owners.get(process.child_of) if process.child_of else None
    return f"pid {process.id.pid}" + ("" if parent is None else f" (child of rank {parent})")


def _everyone(processes: Sequence[Process], owners: dict[ProcessId, int | None]) -> str:
    ranks = [process.rank for process in processes if process.rank is not None]
    others = list(dict.fromkeys(_who(process, owners) for process in processes if process.rank is None))
    return sentence(", ".join(([name_ranks(ranks)] if ranks else []) + others))


def _faults(capture: Capture) -> Iterator[str]:
    shown: set[object] = set()
    for fault in capture.faults:
        who = f"pid {fault.id.pid}" + ("" if fault.rank is None else f" ({'child of ' * fault.child}rank {fault.rank})")
        status = "exit" + (f" with status {fault.status}" if fault.status else "")
        what = fault.exceptions[0].name if fault.exceptions else fault.signal or status
        yield f"  {fault.at_s - capture.faults[0].at_s:+.2f} s  {who}: {what}{' from the launcher' * fault.by_launcher}"
        yield from _chain_once(fault.exceptions, shown)
        if fault.memory:
            yield "    Resident memory: " + ", ".join(f"{size >> 20} MB at -{age:.0f} s" for age, size in fault.memory)
        if fault.output and "output" not in shown:
            shown.add("output")
            yield "    The end of its standard error, which other processes may share:"
            yield from (f"      | {line}" for line in fault.output)
    for process in capture.processes:
        for chain in process.raising:
            yield f"  pid {process.id.pid} (rank {process.rank}) has yet to finish raising:"
            yield from _chain(chain)
        for dead in process.dead_threads:
            yield f'  pid {process.id.pid} lost its thread "{dead.name}", {dead.age_s:.0f} s before the capture:'
            yield from _chain_once(dead.chain, shown)


def _chain_once(chain: Sequence[Raised], shown: set[object]) -> Iterator[str]:
    if (stacks := tuple((raised.name, raised.frames) for raised in chain)) not in shown:
        shown.add(stacks)
        yield from _chain(chain)


def _chain(chain: Sequence[Raised]) -> Iterator[str]:
    for depth, raised in enumerate(chain):
        first, *rest = raised.message.splitlines() or [
            "(the job does not print its message)" if raised.withheld else ""
        ]
        yield f"    {'after ' if depth else ''}{raised.name}: {first}"
        yield from (f"      | {line}" for line in rest)
        own = user_frames(raised.frames)
        yield from (_frame(frame, frame in own) for frame in raised.frames)


def _processes(capture: Capture, owners: dict[ProcessId, int | None]) -> Iterator[str]:
    for process in sorted(capture.processes, key=lambda p: (p.rank is None, p.rank, p.id)):
        used = process.activity
        usage = f", {used.cpu_s:.2f} s of CPU and {used.io_bytes} B of I/O in {used.span_s:.1f} s" if used else ""
        replica = f" (rank {process.rank_in_replica} of replica {process.replica})" if process.replica else ""
        yield f"  {_who(process, owners)}{replica}: {process.id.host} pid {process.id.pid}, {process.state}{usage}"


def _counters(capture: Capture) -> Iterator[str]:
    series: defaultdict[Group, defaultdict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for process in capture.processes:
        for channel in process.ring.channels if process.ring else ():
            made = channel.group.backend == "setup" and channel.completed == channel.entered
            if process.rank is not None and not channel.closed and not made:
                series[channel.group][_count(channel)].append(process.rank)
    for group, counts in series.items():
        yield f'  Group "{group.label}" ({group.backend}; ranks {ranges(group.ranks()) or "unknown"})'
        yield from (f"    {name_ranks(ranks)}: {count}" for count, ranks in sorted(counts.items()))


def gpu_lines(capture: Capture) -> Iterator[str]:
    for device in capture.devices:
        memory = f"{(device.used_bytes or 0) >> 20} of {device.total_bytes >> 20} MB" if device.total_bytes else ""
        use = "" if device.use_percent is None else f"{device.use_percent}% busy"
        errors = "" if device.ecc_errors is None else f"{device.ecc_errors} uncorrected ECC errors"
        facts = (use, memory, errors, *(f"Xid {number}" for number in device.xids), device.error)
        yield f"  {device.host} GPU {device.index}: {', '.join(filter(None, facts))}"
    states: defaultdict[tuple[str, int, int], list[int]] = defaultdict(list)
    for process in capture.processes:
        for state in process.recorder:
            states[state].append(process.rank or 0)
    for (uid, enqueued, completed), ranks in sorted(states.items()):
        yield f"  torch's NCCL recorder, PG ID {uid}, {name_ranks(ranks)}: enqueued {enqueued}, completed {completed}"
    for communicator in capture.communicators:
        alike: defaultdict[str, list[int]] = defaultdict(list)
        for member in communicator.members:
            alike[member.trouble or f"launched {member.count}"].append(member.rank)
        members = "; ".join(f"its {name_ranks(ranks)}: {what}" for what, ranks in alike.items())
        yield f"  NCCL's communicator {communicator.key}, of {communicator.size}: {members or 'all alike'}"


def _count(channel: Channel) -> str:
    if channel.kind == "collective":
        completed = "" if channel.completed is None else f", completed at least {channel.completed}"
        return f"entered {channel.entered}{completed}"
    peer = "any rank" if channel.peer is None else f"rank {channel.peer}"
    return f"{channel.entered} {'sends to' if channel.kind == 'send' else 'receives from'} {peer}"


def _threads(verdict: Verdict, capture: Capture, owners: dict[ProcessId, int | None]) -> Iterator[str]:
    faulting = {(fault.id, fault.thread) for fault in capture.faults if fault.how == "signal"}
    equal: defaultdict[tuple[str, tuple[Frame, ...]], list[Process]] = defaultdict(list)
    for process in capture.processes:
        for title, thread in threads_of(process):
            title += ", which got the signal" * ((process.id, thread.tid) in faulting)  # noqa: PLW2901
            equal[title, thread.frames].append(process)
    suspects = {(culprit.host, culprit.pid) for culprit in verdict.culprits}

    def interest(item: tuple[tuple[str, tuple[Frame, ...]], list[Process]]) -> tuple[bool, bool, int]:
        (title, frames), processes = item
        innocent = all((process.id.host, process.id.pid) not in suspects for process in processes)
        return all(frame.native for frame in frames) and not title.endswith("signal"), innocent, len(processes)

    for (title, frames), processes in sorted(equal.items(), key=interest):
        yield f"  {_everyone(processes, owners)}: {title}"
        own = user_frames(frames)
        yield from (_frame(frame, frame in own) for frame in frames)
        yield ""


def threads_of(process: Process) -> Iterator[tuple[str, ThreadStack]]:
    """The latest look of each tracer, and the sampler's too where no tracer saw Python frames."""
    latest = {look.tool: look for look in process.stacks}.values()
    merged = any(not f.native for look in latest if look.native for t in look.threads for f in t.frames)
    names = {t.tid: t.name for look in process.stacks if not look.native for t in look.threads if t.name}
    for look in latest:
        for thread in look.threads if look.native or not merged else ():
            name = "main" if thread.tid == process.id.pid else names.get(thread.tid, thread.name)
            yield f'thread "{name}"{", holding the GIL" if thread.holds_gil else ""} [{look.tool}]', thread


def _frame(frame: Frame, own: bool) -> str:
    if frame.native:
        where = f"{frame.file}:{frame.line}" if frame.file else frame.library
        return f"      {folded(frame.function)}" + (f"  ({where.rpartition('/')[2]})" if where else "")
    return f"    {'>' if own else ' '} {frame.file}:{frame.line} in {frame.function}    {frame.source}"


def _notes(capture: Capture, owners: dict[ProcessId, int | None]) -> Iterator[str]:
    yield from (f"  {note}" for note in capture.notes)
    for node in capture.missing:
        yield f"  Node {node.host}{f' ({name_ranks(node.ranks)})' if node.ranks else ''}: its agent did not answer"
    noted: defaultdict[str, list[Process]] = defaultdict(list)
    for process in capture.processes:
        for note in process.notes:
            noted[note].append(process)
    yield from (f"  {_everyone(processes, owners)}: {note}" for note, processes in noted.items())
