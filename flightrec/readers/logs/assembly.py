"""Makes a capture from the facts of a job's last attempt."""

from collections.abc import Hashable
from typing import Literal

from msgspec.structs import replace

from flightrec.evidence.records import Capture, Fault, Missing, Process, ProcessId, Quote, Stacks, ThreadStack
from flightrec.readers.logs.deaths import DeadProcess, find_dead_processes
from flightrec.readers.logs.events import Absence, Death, Event, StackDump, Timeout
from flightrec.readers.logs.facts import Facts
from flightrec.readers.logs.file_context import describe_job, find_main_ending
from flightrec.readers.logs.line import Line
from flightrec.readers.logs.rank_resolver import RankResolver
from flightrec.readers.logs.waits import Waits, find_waits

_MOST_QUOTES = 4096
_MOST_STACK_DUMPS = 8  # For each process.
_AFTER_EVERY_LINE = 1e9


def build_capture(facts: Facts) -> Capture:
    """Returns what the logs say, in the form of a live capture."""
    resolver = RankResolver(facts)
    events = sorted(facts.events.values(), key=lambda event: event.line.order)
    waits = find_waits(events, resolver)
    dead = find_dead_processes(facts, events, resolver, has_waiters=bool(waits.waiters))
    dumps = [event for event in events if isinstance(event, StackDump) and _has_frames(event)]
    restarts = max(facts.restarts.values(), default=0)

    ranks = [process.rank for process in dead] + [resolver.rank_of(dump.who) for dump in dumps]
    waits.include_ranks(rank for rank in ranks if rank is not None)
    table = _ProcessTable(resolver, waits.world_size, attempt=restarts)
    table.add_waits(waits)
    for dump in dumps:
        table.add_stack_dump(dump)
    timeout_lines = [event.line for event in events if isinstance(event, Timeout | Absence)]
    faults = [_make_fault(table.add_death(process), process, timeout_lines) for process in dead]

    return Capture(
        trigger="timeout" if all(fault.late for fault in faults) else "fault",
        time="",
        stalled_s=waits.waited_s,
        processes=tuple(table.processes.values()),
        notes=_make_notes(restarts, waits),
        faults=tuple(faults),
        missing=_find_lost_nodes(events),
        file_context=describe_job(facts, events, dead, local_size=resolver.local_size, in_doubt=bool(waits.doubt)),
        quotes=_collect_quotes(dead, waits, dumps, resolver),
    )


class _ProcessTable:
    """Gathers all that is known of each process under one id."""

    def __init__(self, resolver: RankResolver, world_size: int, attempt: int) -> None:
        self.processes: dict[ProcessId, Process] = {}
        self._resolver = resolver
        self._world_size = world_size
        self._attempt = attempt
        self._ids: dict[Hashable, ProcessId] = {}

    def add_waits(self, waits: Waits) -> None:
        for rank, ring in waits.rings():
            self._update(self._id_of(rank), ring=ring)
        for rank in waits.waiters:
            self._update(self._id_of(rank), queued=True)

    def add_stack_dump(self, dump: StackDump) -> None:
        rank = self._resolver.rank_of(dump.who)
        home = self._resolver.home_of(dump.who)
        process_id = self._id_of(rank, home.host, home.pid)
        stacks = (*self.processes[process_id].stacks, _make_stacks(dump, process_id.pid))
        # Somebody thought the process worth a dump, so it counts as a rank even if its number is not known.
        self._update(process_id, stacks=stacks[-_MOST_STACK_DUMPS:], distributed=rank is None)

    def add_death(self, dead: DeadProcess) -> ProcessId:
        process_id = self._id_of(dead.rank, dead.host, dead.pid)
        if dead.death.frames:
            thread = ThreadStack(0, frames=tuple(dead.death.frames))
            self._update(process_id, stacks=(Stacks("its output", (thread,), native=True),))
        causes = dead.death.exceptions[1:]
        if causes:
            self._update(process_id, raising=(causes,))
        return process_id

    def _id_of(self, rank: int | None, host: str = "", pid: int = 0) -> ProcessId:
        key: Hashable
        if rank is not None:
            key = rank
        elif pid:
            key = host, pid
        else:
            key = object()
        if key not in self._ids:
            self._ids[key] = self._add_process(rank, host, pid)
        return self._ids[key]

    def _add_process(self, rank: int | None, host: str, pid: int) -> ProcessId:
        home = self._resolver.home_of_rank(rank)
        # A log has no start times, so a count keeps the processes apart.
        process_id = ProcessId(self._attempt, host or home.host, pid or home.pid, started=len(self._ids))
        self.processes[process_id] = Process(process_id, "sleeping", rank=rank, world_size=self._world_size or None)
        return process_id

    def _update(self, process_id: ProcessId, **fields: object) -> None:
        self.processes[process_id] = replace(self.processes[process_id], **fields)


def _has_frames(dump: StackDump) -> bool:
    return any(thread.frames for thread in dump.threads)


def _make_stacks(dump: StackDump, pid: int) -> Stacks:
    """Gives the main thread the process's id, as the kernel does, and a made-up id to each thread that has none."""
    main = _find_main_thread(dump, pid)
    threads = []
    native = False
    for number, thread in enumerate(dump.threads, start=1):
        tid = pid if thread is main else thread.tid or -number
        threads.append(replace(thread, tid=tid))
        native = native or any(frame.native for frame in thread.frames)
    return Stacks(dump.tool, tuple(threads), native)


def _find_main_thread(dump: StackDump, pid: int) -> ThreadStack:
    for thread in dump.threads:
        if thread.name == "MainThread" or (pid and thread.tid == pid):
            return thread
    # py-spy lists the main thread first, and the other tools list it last.
    return dump.threads[0] if dump.tool == "py-spy" else dump.threads[-1]


def _make_fault(process_id: ProcessId, dead: DeadProcess, timeout_lines: list[Line]) -> Fault:
    death = dead.death
    return Fault(
        id=process_id,
        how=_how_it_died(death),
        at_s=_place_in_time(death),
        rank=dead.rank,
        late=any(_came_before(line, death.line) for line in timeout_lines),
        signal=death.signal,
        address=death.address,
        status=death.status,
        exceptions=death.exceptions,
        output=tuple(death.last_words),
        own_output=True,
        out_of_memory="the log says so" if death.out_of_memory else "",
    )


def _how_it_died(death: Death) -> Literal["exception", "exit", "signal"]:
    if death.exceptions:
        return "exception"
    return "exit" if death.from_launcher else "signal"


def _place_in_time(death: Death) -> float:
    """Returns a stand-in for the time of a death. Only the order of these means anything."""
    # A launcher lists in no order what it finds at one look, and ranks abort or exit because another has crashed.
    if death.from_launcher and death.signal in ("", "SIGABRT"):
        return _AFTER_EVERY_LINE + death.line.order
    return float(death.line.order)


def _came_before(timeout: Line, death: Line) -> bool:
    """Returns whether that is certain. Files, and the pods in one file, are not in the order of time."""
    if timeout.order > death.order or timeout.who.file != death.who.file:
        return False
    return timeout.who.host == death.who.host or not timeout.by_pod


def _make_notes(restarts: int, waits: Waits) -> tuple[str, ...]:
    notes = []
    if restarts:
        notes.append(f"this is the last of {restarts + 1} attempts in the log")
    if waits.doubt:
        notes.append(waits.doubt)
    return tuple(notes)


def _find_lost_nodes(events: list[Event]) -> tuple[Missing, ...]:
    ending = find_main_ending(events)
    if ending is None or not ending.lost_node:
        return ()
    return (Missing(ending.lost_node),)


def _collect_quotes(
    dead: list[DeadProcess], waits: Waits, dumps: list[StackDump], resolver: RankResolver
) -> tuple[Quote, ...]:
    quotes = [process.death.line.quote(process.rank) for process in dead]
    quotes += waits.quotes
    quotes += [dump.line.quote(resolver.rank_of(dump.who)) for dump in dumps]
    return tuple(dict.fromkeys(quotes))[:_MOST_QUOTES]
