"""What the lines of logs have said so far. A launcher's new attempt drops what was said of the one before."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from flightrec.evidence.records import Frame, Raised, ThreadStack
from flightrec.readers.limits import MOST_RANKS
from flightrec.readers.logs.lines import Line, Who

Place = tuple[str, int | None, str]

RESTART_S = 30.0  # A step this long after a failure is another attempt's.

_MOST_EVENTS = 50_000
_MOST_REMARKS = 64


@dataclass(slots=True)
class Event:
    line: Line
    who: Who


@dataclass(slots=True)
class Death(Event):
    """What a process said as it died, or what its launcher says of that."""

    signal: str = ""
    status: int | None = None
    address: int | None = None
    exceptions: tuple[Raised, ...] = ()
    frames: list[Frame] = field(default_factory=list)  # Of the thread that got the signal, innermost first.
    words: list[str] = field(default_factory=list)
    hearsay: bool = False  # From the launcher.
    certain: bool = True  # A traceback may be of an exception that was caught.
    from_the_top: bool = False  # It starts where one that was not caught would.
    out_of_memory: bool = False
    steps_before: int = 0  # In its stream.


@dataclass(slots=True)
class Timeout(Event):
    """NCCL's watchdog has given up on a call."""

    in_group: int = 0
    seq: int | None = None
    group: str | None = None
    op: str = ""
    sizes: tuple[int, int] | None = None
    enqueued: int = 0
    waited_s: float = 0.0
    durations: set[str] = field(default_factory=set)  # Several: ranks of several groups have one number in each.


@dataclass(slots=True)
class StuckWatchdog(Event):
    """It happens to a waiter, and to a rank whose device hangs."""


@dataclass(slots=True)
class Counters(Event):
    """A rank's own, in the default group."""

    enqueued: int = 0
    completed: int = 0


@dataclass(slots=True)
class Absence(Event):
    """A tool's own word for who did not come."""

    op: str = ""
    name: str = ""
    seq: int = 1
    absent: set[int] = field(default_factory=set)
    present: set[int] = field(default_factory=set)
    arrived: int | None = None
    size: int | None = None


@dataclass(slots=True)
class StackDump(Event):
    tool: str = ""
    threads: list[ThreadStack] = field(default_factory=list)


@dataclass(slots=True)
class Ending(Event):
    """The job was ended from outside."""

    reason: str = ""
    time: float | None = None
    lost_node: str = ""


@dataclass
class Facts:
    events: dict[object, Event] = field(default_factory=dict)
    remarks: deque[Line] = field(default_factory=lambda: deque(maxlen=_MOST_REMARKS))
    earlier: deque[Line] = field(default_factory=lambda: deque(maxlen=3))  # How earlier attempts ended.
    attempts: defaultdict[Place | str, int] = field(default_factory=lambda: defaultdict(int))
    closed: dict[Place | str, int] = field(default_factory=dict)  # By place or file: the steps seen by then.
    size: int = 0
    homes: dict[int, tuple[str, int]] = field(default_factory=dict)  # By rank: host and pid.
    heard: defaultdict[Place, set[int]] = field(default_factory=lambda: defaultdict(set))
    first_ranks: dict[Place, int] = field(default_factory=dict)
    hosts: dict[Place, str] = field(default_factory=dict)
    workers: defaultdict[tuple[Place, str], set[int]] = field(default_factory=lambda: defaultdict(set))  # By launcher.
    tasks: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # By host, as srun lists them.
    file_tasks: set[int] = field(default_factory=set)  # Those that have a file to themselves.
    dismissed: set[tuple[Place, int]] = field(default_factory=set)  # Pids that their launcher has told to end.
    local_size: int = 0
    has_launcher: bool = False  # Then a scheduler's task is a node.
    started: bool = False  # The job's start or its work is there, so the first errors have not been cut off.
    steps: int = 0
    steps_in: Counter[tuple[str, str]] = field(default_factory=Counter)  # By stream.
    first_clocks: dict[str, float] = field(default_factory=dict)  # By file: the clock at its first step,
    last_clocks: dict[str, float] = field(default_factory=dict)  # at its last,
    last_closes: dict[str, float] = field(default_factory=dict)  # and when its workers were given up.
    step_number: str = ""
    last_steps: deque[tuple[Line, float | None]] = field(default_factory=lambda: deque(maxlen=32))
    finished: Line | None = None
    gaps: list[Line] = field(default_factory=list)  # Where lines were left out.
    known_lines: int = 0
    order: int = 0

    def add(self, event: Event, key: object = None) -> None:
        self.known_lines += 1
        if len(self.events) >= _MOST_EVENTS:  # Only a job that prints caught errors without end gets here.
            caught = [key for key, each in self.events.items() if isinstance(each, Death) and not each.certain]
            for old in caught[: len(caught) // 2 + 1]:
                del self.events[old]
        if len(self.events) < _MOST_EVENTS:
            self.events[key or object()] = event

    def remark(self, line: Line) -> None:
        self.known_lines += 1
        self.remarks.append(line)

    def has_size(self, size: int) -> None:
        self.known_lines += 1
        self.size = max(self.size, size) if size <= MOST_RANKS else self.size

    def close(self, scope: Place | str, clock: float | None) -> None:
        """A launcher, or a whole file's scheduler, has given its workers up."""
        self.closed.setdefault(scope, self.steps)
        if clock is not None:
            self.last_closes[scope if isinstance(scope, str) else scope[0]] = clock

    def step(self, line: Line, clock: float | None) -> None:
        file = line.who.file
        self.steps += 1
        self.steps_in[line.stream] += 1
        close = self.last_closes.get(file)
        later = clock and close and self.first_clocks.get(file, clock) <= close < clock - RESTART_S
        self.begin_again(line.who, after_steps=0 if later else 8)  # A few may still have been in a buffer.
        if clock is not None:
            self.first_clocks.setdefault(file, clock)
            self.last_clocks[file] = clock

    def begin_again(self, who: Who, *, after_steps: int = 0) -> None:
        """A worker is starting, or working. If its attempt was over, then this is another."""
        for scope in (who.place, who.file):
            if scope in self.closed and self.steps - self.closed[scope] >= after_steps:
                self._forget(scope)

    def fail_again(self, place: Place, last_failure: int) -> None:
        """A launcher reports one failure for each attempt. So all up to its last report was of the one before."""
        self._forget(place, up_to=last_failure)

    def _forget(self, scope: Place | str, up_to: float = math.inf) -> None:
        def within(places: Iterable[Place | str]) -> list[Place | str]:
            return [place for place in places if scope in (place, place[0])]

        old = {key: event for key, event in self.events.items() if within([event.line.who.place])}
        old = {key: event for key, event in old.items() if event.line.order <= up_to}
        told = [event.line for event in old.values() if not isinstance(event, Death) or event.certain]
        self.earlier += told[:1]
        self.events = {key: event for key, event in self.events.items() if key not in old}
        for closed in within(self.closed):
            del self.closed[closed]
        self.last_closes.pop(scope if isinstance(scope, str) else scope[0], None)
        self.attempts[scope] += 1
        self.homes, self.finished = {}, None
        self.workers.clear()
        self.remarks.clear()
        self.last_steps.clear()
        self.gaps.clear()
