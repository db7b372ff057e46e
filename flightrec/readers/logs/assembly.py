"""The facts of the last attempt, as a capture."""

import itertools
import statistics
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from flightrec.evidence.records import (
    Capture,
    Fault,
    FileContext,
    Missing,
    Process,
    ProcessId,
    Quote,
    Stacks,
    ThreadStack,
)
from flightrec.readers.logs.census import Census
from flightrec.readers.logs.deaths import Dead, deaths_in
from flightrec.readers.logs.facts import Absence, Ending, Event, Facts, StackDump, Timeout
from flightrec.readers.logs.waits import Waits, waits_in

_MOST_QUOTES = 4096


def capture_of(facts: Facts) -> Capture:
    census, events = Census(facts), sorted(facts.events.values(), key=lambda event: event.line.order)
    waits = waits_in(events, census)
    dead = deaths_in(facts, census, waits.waiters)
    dumps = [event for event in events if isinstance(event, StackDump) and any(t.frames for t in event.threads)]
    known = [each.rank for each in dead] + [census.rank_of(dump.who) for dump in dumps]
    size = max([waits.size, *(rank + 1 for rank in known if rank is not None)])
    job = _Job(census, size, max(facts.attempts.values(), default=0))
    for rank, ring in waits.rings():
        job.update(job.id_of(rank), ring=ring)
    for rank in waits.waiters:
        job.update(job.id_of(rank), queued=True)
    for dump in dumps:
        job.add_stacks(dump)
    timeouts = [event for event in events if isinstance(event, Timeout | Absence)]
    faults = tuple(job.fault(each, timeouts) for each in dead)
    endings = [event for event in events if isinstance(event, Ending)]
    ending = next((each for each in endings if each.lost_node), None) or max(
        endings, key=lambda e: e.reason.isupper(), default=None
    )
    quotes = [
        *(each.death.line.quote(each.rank) for each in dead),
        *waits.quotes,
        *(dump.line.quote(census.rank_of(dump.who)) for dump in dumps),
    ]
    return Capture(
        trigger="fault" if any(not fault.late for fault in faults) else "timeout",
        time="",
        stalled_s=waits.waited_s,
        processes=tuple(job.processes.values()),
        notes=tuple(_notes(facts, waits)),
        faults=faults,
        missing=(Missing(ending.lost_node),) if ending and ending.lost_node else (),
        file_context=replace(
            _course(facts, census, ending, whole=not waits.doubt and not _has_gaps(facts, events)),
            ended_first=all(any(each.death.line.follows(e.line) for e in endings) for each in dead),
        ),
        quotes=tuple(dict.fromkeys(quotes))[:_MOST_QUOTES],
    )


class _Job:
    def __init__(self, census: Census, size: int, attempt: int) -> None:
        self._census, self._size, self._attempt = census, size, attempt
        self._ids: dict[object, ProcessId] = {}
        self.processes: dict[ProcessId, Process] = {}

    def id_of(self, rank: int | None, host: str = "", pid: int = 0) -> ProcessId:
        """A log has no start times, so a count keeps processes apart."""
        key = rank if rank is not None else (host, pid) if pid else object()
        if key not in self._ids:
            home = self._census.homes.get(-1 if rank is None else rank, ("", 0))
            found = self._ids[key] = ProcessId(self._attempt, host or home[0], pid or home[1], len(self._ids))
            self.processes[found] = Process(found, "sleeping", rank=rank, world_size=self._size or None)
        return self._ids[key]

    def update(self, process: ProcessId, **fields: object) -> None:
        self.processes[process] = replace(self.processes[process], **fields)

    def add_stacks(self, dump: StackDump) -> None:
        rank = self._census.rank_of(dump.who)
        process = self.id_of(rank, *self._census.home_of(dump.who, rank))
        named = (thread for thread in dump.threads if thread.name == "MainThread" or thread.tid == process.pid > 0)
        main = next(named, dump.threads[0 if dump.tool == "py-spy" else -1])  # The others list it last.
        threads = [replace(t, tid=process.pid if t is main else t.tid or -n) for n, t in enumerate(dump.threads, 1)]
        native = any(frame.native for thread in threads for frame in thread.frames)
        stacks = (*self.processes[process].stacks[-7:], Stacks(dump.tool, tuple(threads), native))
        self.update(process, stacks=stacks, distributed=rank is None)

    def fault(self, dead: Dead, timeouts: Sequence[Event]) -> Fault:
        death, process = dead.death, self.id_of(dead.rank, dead.host, dead.pid)
        if death.frames:
            self.update(process, stacks=(Stacks("its output", (ThreadStack(0, frames=tuple(death.frames)),), True),))
        if death.exceptions[1:]:
            self.update(process, raising=(death.exceptions[1:],))
        # Files, and the pods in one file, are not in the order of time.
        here = death.line.who
        earlier = (t.line for t in timeouts if t.line.order <= death.line.order)
        late = any(line.who.file == here.file and (line.who.host == here.host or not line.by_pod) for line in earlier)
        return Fault(
            id=process,
            how="exception" if death.exceptions else "exit" if death.hearsay else "signal",
            # A launcher lists what it finds at one look in no order, and others abort because of a crash.
            at_s=death.line.order + 1e9 * (death.hearsay and death.signal in ("", "SIGABRT")),
            rank=dead.rank,
            late=late,
            signal=death.signal,
            address=death.address,
            status=death.status,
            exceptions=death.exceptions,
            output=tuple(death.words),
            own_output=True,
            out_of_memory="the log says so" * death.out_of_memory,
        )


def _has_gaps(facts: Facts, events: list[Event]) -> bool:
    """Whether lines were left out from among the errors, by Ray or by whoever pasted them."""
    first = min((event.line.order for event in events), default=0)
    return any(gap.order >= first - 2 for gap in facts.gaps)


def _course(facts: Facts, census: Census, ending: Ending | None, *, whole: bool) -> FileContext:
    steps = [(line, time) for line, time in facts.last_steps if ending is None or not line.follows(ending.line)]
    times = sorted({time for _, time in steps if time is not None})
    gaps = [later - earlier for earlier, later in itertools.pairwise(times)]
    remarks = {line.text[-40:]: line.quote() for line in facts.remarks}
    return FileContext(
        whole=whole,
        local_size=census.local_size,
        saw_the_start=facts.started,
        saw_the_end=bool(facts.workers),
        last_step=steps[-1][0].quote() if steps else None,
        usual_gap_s=max(statistics.median(gaps), max(gaps) / 2) if gaps else None,
        last_gap_s=ending.time - times[-1] if ending and ending.time and times else None,
        finished=facts.finished.quote() if facts.finished else None,
        ended_by=(ending.reason or "cancellation") if ending else "",
        ending=ending.line.quote() if ending else None,
        remarks=tuple(remarks.values())[:3],
        earlier=tuple(_distinct(line.quote() for line in facts.earlier)),
    )


def _distinct(quotes: Iterator[Quote]) -> list[Quote]:
    return list({quote.text: quote for quote in quotes}.values())


def _notes(facts: Facts, waits: Waits) -> Iterator[str]:
    if earlier := max(facts.attempts.values(), default=0):
        yield f"this is the last of {earlier + 1} attempts in the log"
    if waits.doubt:
        yield waits.doubt
