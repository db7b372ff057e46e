"""What a capture saw. These records are stored in incidents: docs/formats.md has the rules for changing them.

Hosts' clocks differ, so times are ages or spans in seconds, or are on the job's clock, which is its collector's.
"""

from collections.abc import Iterable, Sequence
from typing import Annotated, Literal

import msgspec

MAX_RANKS = 1 << 24
CUT_OFF = "(not in this log)"  # As a fault's output.

Rank = Annotated[int, msgspec.Meta(ge=0, le=MAX_RANKS)]
Stride = Annotated[int, msgspec.Meta(ge=1, le=MAX_RANKS)]
Count = Annotated[int, msgspec.Meta(ge=0)]
ChannelKind = Literal["collective", "send", "recv"]
RunState = Literal["running", "sleeping", "disk-wait", "stopped", "exited"]
Trigger = Literal["timeout", "collect", "signal", "fault", "stop"]


class Record(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """The base of everything that is stored or sent. None is ever in a cycle."""


class ProcessId(Record, frozen=True, order=True, cache_hash=True):
    """The key of all evidence. A rank is an attribute: it is learned late, and may be duplicated."""

    attempt: int
    host: str
    pid: int
    started: int  # In clock ticks since boot. Tells a process from a later one with its pid.


class Frame(Record, frozen=True, cache_hash=True):
    function: str
    file: str = ""
    line: int = 0
    native: bool = False
    library: str = ""
    source: str = ""
    edited: bool = False  # Its file has changed since the process started, so no source is given.


class Group(Record, frozen=True, cache_hash=True):
    """Equal on every member, and different for any two groups of one attempt."""

    name: str
    backend: str
    generation: int  # How many groups with this name, backend and members came before it.
    members: tuple[tuple[Rank, Rank, Stride], ...]  # Python ranges, in the group's order. Empty: unknown.
    description: str = ""

    def ranks(self) -> Sequence[int]:
        if len(self.members) == 1:
            return range(*self.members[0])
        return [rank for run in self.members for rank in range(*run)]

    @property
    def is_start_up(self) -> bool:
        """Whether this stands for `init_process_group` itself. The backend `setup` marks the making of a group."""
        return self.backend == "setup" and not self.name

    @property
    def label(self) -> str:
        if self.description == "default_pg":
            return "default"
        return self.name if self.description in ("", "undefined") else self.description


class Channel(Record, frozen=True):
    """One numbered series in one process: a group's collectives, or its sends to or receives from a peer."""

    group: Group
    kind: ChannelKind
    entered: Count
    peer: int | None = None  # A global rank. None on a receive means any source.
    completed: Count | None = None  # A lower bound, exact only while `completed_age_s` is small.
    completed_age_s: float | None = None
    closed: bool = False  # The process has dropped the group.
    timeout_s: float | None = None  # The backend's own.


class Operands(Record, frozen=True):
    """The tensors of a call. Long lists are cut short; the counts are whole."""

    dtype: str = ""
    inputs: Count = 0
    outputs: Count = 0
    input_shapes: tuple[tuple[int, ...], ...] = ()
    output_shapes: tuple[tuple[int, ...], ...] = ()
    input_splits: tuple[int, ...] = ()
    output_splits: tuple[int, ...] = ()


class Call(Record, frozen=True):
    """One collective, send or receive. It has nothing that is the process's own, so equal ranks have equal calls."""

    channel: Count  # An index into `Ring.channels`.
    seq: int  # From 1, by the tap's own count on that channel.
    op: str
    status: Literal["in-call", "returned", "raised"] = "returned"
    torch_seq: int | None = None  # torch's number, as in its logs. Not comparable across ranks.
    stack: Count | None = None  # An index into `Ring.stacks`.
    thread: Count = 0  # An index into `Ring.threads`.
    asynchronous: bool = False
    root: Count | None = None  # Within the group.
    tag: int = 0
    batch: int = 0  # Calls with one non-zero number were coalesced, and have no order among them.
    operands: Operands = Operands()


class Ring(Record, frozen=True):
    """What a process recorded. In a heartbeat it has counters only."""

    channels: tuple[Channel, ...] = ()
    moves: int = 0  # Grows whenever the process enters or completes something.
    gil_age_s: float | None = None  # Since the hooks' own thread last got the GIL.
    exiting: bool = False  # The program has ended, and the process is on its way out.
    slow_tap: bool = False  # The Python kernel serves, for want of the native one.
    calls: tuple[Call, ...] = ()  # Oldest first.
    stacks: tuple[tuple[Frame, ...], ...] = ()
    threads: tuple[int, ...] = ()
    ages_s: tuple[float, ...] = ()  # One for each call, or none where times are not known.

    def thread_of(self, call: Call) -> int:
        return self.threads[call.thread] if call.thread < len(self.threads) else 0

    def stack_of(self, call: Call) -> tuple[Frame, ...]:
        return self.stacks[call.stack] if call.stack is not None and self.stacks else ()


class ThreadStack(Record, frozen=True):
    tid: int
    name: str = ""
    holds_gil: bool = False
    frames: tuple[Frame, ...] = ()  # Innermost first, as every stack here is.


class Stacks(Record, frozen=True):
    """One look at one process by one tool."""

    tool: str
    threads: tuple[ThreadStack, ...]
    native: bool = False


class ThreadState(Record, frozen=True):
    """What the kernel says of a thread."""

    tid: int
    name: str
    state: RunState
    wait_channel: str = ""
    syscall: str = ""
    file: str = ""  # The descriptor that the syscall is on, as /proc names it.
    peer: str = ""  # The other end, where that descriptor is a connected socket.
    lock_pid: int | None = None  # The process that holds the file lock that it waits for.
    mutex_holder: int | None = None  # The thread that holds the pthread mutex that it waits for.
    waits_for: tuple[int, ...] = ()  # Children whose exit it awaits, or kin at the other end of its pipe. Pids.
    woke: Count = 0  # How often it went back to sleep while it was sampled.


class Activity(Record, frozen=True):
    """What a process used between the first and the last sample."""

    span_s: float
    cpu_s: float
    io_bytes: int


class Raised(Record, frozen=True):
    name: str
    message: str
    frames: tuple[Frame, ...] = ()
    withheld: bool = False  # The job would not have printed the message, so that is left empty.
    reaction: Literal["timeout", "echo"] | None = None  # What a withheld message showed of a peer.


# An exception, then what it was raised from or during.
Chain = Annotated[tuple[Raised, ...], msgspec.Meta(min_length=1)]


class DeadThread(Record, frozen=True):
    """One that an uncaught exception ended."""

    name: str
    age_s: float
    chain: Chain


class Process(Record, frozen=True):
    id: ProcessId
    state: RunState
    name: str = ""
    rank: Rank | None = None
    world_size: Rank | None = None
    child_of: ProcessId | None = None  # The rank that answers for this process.
    ring: Ring | None = None  # None: not recorded, or no longer. Never read that as "behind".
    threads: tuple[ThreadState, ...] = ()
    activity: Activity | None = None
    stacks: tuple[Stacks, ...] = ()  # Oldest first.
    notes: tuple[str, ...] = ()  # What could not be captured, and why.
    raising: tuple[Chain, ...] = ()  # Exceptions on their way up through clean-up that has not finished.
    dead_threads: tuple[DeadThread, ...] = ()  # The last few, oldest first.
    presumed: bool = False  # Its rank is a scheduler's number for a task, which may be a launcher of ranks.
    distributed: bool = False  # It has a backend's threads, so it is a rank even if its number is not known.
    still_s: float | None = None  # Where there are no counters: for how long its main thread has run no Python.
    replica: str = ""  # Then `rank` counts across the replicas.
    rank_in_replica: Rank = 0
    vanished_s: float | None = None  # Since its agent was killed, as a scheduler does when the last task has ended.
    queued: bool = False  # The backend itself says that it waits for a call.
    recorder: tuple[tuple[str, int, int], ...] = ()  # NCCL's own: each group's uid, last enqueued and last completed.
    step: int | None = None  # The last that it gave to `flightrec.step`.
    marks: Count = 0  # Its calls of that, and the long phases that it has finished. Each is progress.
    phase: str = ""
    phase_limit_s: float | None = None
    phase_age_s: float = 0.0  # Since the phase that has that limit began.
    pooled: bool = False  # A worker that its manager kills when it is done with it.

    @property
    def moves(self) -> int:
        """Grows with any progress that it makes."""
        return self.marks + (self.ring.moves if self.ring else 0)

    @property
    def calls_made(self) -> int:
        """Grows only when the process itself does something."""
        channels = self.ring.channels if self.ring else ()
        return self.marks + sum(channel.entered for channel in channels)


class Fault(Record, frozen=True):
    """Something that ends a process: a signal that the handler saw, an uncaught exception, or just its exit."""

    id: ProcessId
    how: Literal["signal", "exception", "exit"]
    at_s: float  # On the job's clock. Only differences mean anything.
    rank: Rank | None = None  # Its own, or the one that answers for it.
    child: bool = False
    minor: bool = False  # A healthy job may have such faults, so this one starts no incident.
    helper: bool = False  # A minor one: the crash of a process that is no rank. The job may well outlive it.
    calls_made: Count = 0  # For a helper: by its rank, until then.
    late: bool = False  # It came after the capture.
    stalled_s: float = 0.0  # Since any rank of the node last entered anything.
    signal: str = ""
    reason: str = ""  # The kernel's, for the signal.
    address: int | None = None
    mapped_file: str = ""  # The one at that address, for SIGBUS.
    sender: int | None = None  # The pid that sent the signal, unless that was the process itself.
    by_launcher: bool = False  # One of its ancestors had told it to end.
    status: int | None = None
    thread: int = 0
    thread_name: str = ""
    at_exit: bool = False
    exceptions: tuple[Raised, ...] = ()  # A chain.
    output: tuple[str, ...] = ()  # The end of its standard error, where that is a file. Others may share it.
    own_output: bool = False  # No other process has written any of that.
    out_of_memory: str = ""  # What the kernel or the cgroup says, if either says anything.
    memory: tuple[tuple[float, int], ...] = ()  # Seconds before the fault, and resident bytes. Oldest first.


class Missing(Record, frozen=True):
    """A node that gave nothing to a capture."""

    host: str
    ranks: tuple[Rank, ...] = ()  # As far as they are known.
    silent_s: float = 0.0


class Quote(Record, frozen=True):
    file: str
    line: int
    text: str
    rank: int | None = None  # The one that it is about.


class FileContext(Record, frozen=True):
    """How the job went, by files that it left. A live capture has none."""

    dumps: bool = False  # The counters are from Flight Recorder dumps.
    whole: bool = False  # Nothing shows that ranks' lines were left out, so their silence is evidence.
    saw_the_start: bool = False  # Or at least some of the job's work, before the errors.
    saw_the_end: bool = False  # A launcher's last words are there.
    local_size: Count = 0  # Ranks on a node, if that is known.
    last_step: Quote | None = None
    usual_gap_s: float | None = None  # Between steps.
    last_gap_s: float | None = None  # From the last step to the ending.
    finished: Quote | None = None
    ended_by: str = ""
    ending: Quote | None = None
    ended_first: bool = False  # Every death in the log comes after the ending.
    remarks: tuple[Quote, ...] = ()  # Warnings that may bear on it.
    earlier: tuple[Quote, ...] = ()  # How earlier attempts ended.


class Member(Record, frozen=True):
    rank: int  # Within its communicator.
    host: str = ""
    pid: int = 0
    count: int | None = None  # Of the collectives that it has launched.
    trouble: str = ""  # dead, unresponsive or error.


class Communicator(Record, frozen=True):
    """As NCCL's RAS reports it. A report in text lists only the members that stand out."""

    key: str
    size: int
    members: tuple[Member, ...]
    rest: int | None = None  # The count of those that are not listed.
    differs: bool = False  # The report says that counts do.
    moved: bool | None = None  # Since an earlier report, if there was one.
    of_all: int = 0  # The job's number of GPUs, where the report gives it.


class Device(Record, frozen=True):
    """A GPU, as NVML sees it."""

    host: str
    index: int
    pids: tuple[int, ...] = ()
    use_percent: int | None = None
    used_bytes: int | None = None
    total_bytes: int | None = None
    ecc_errors: int | None = None  # Uncorrected, since the driver was loaded.
    xids: tuple[int, ...] = ()  # Since the job started.
    error: str = ""


class Capture(Record, frozen=True, tag="capture"):
    """The whole job at one moment."""

    trigger: Trigger
    time: str  # ISO 8601, on the collector's clock.
    stalled_s: float  # Since anything last moved. 0 if the job moved while it was sampled.
    processes: tuple[Process, ...]
    notes: tuple[str, ...] = ()
    faults: tuple[Fault, ...] = ()
    stop_signal: str = ""  # What the job was told to end with, if the trigger is `stop`.
    missing: tuple[Missing, ...] = ()
    communicators: tuple[Communicator, ...] = ()
    devices: tuple[Device, ...] = ()
    file_context: FileContext | None = msgspec.field(default=None, name="course")
    quotes: tuple[Quote, ...] = ()


class LateStacks(Record, frozen=True):
    id: ProcessId
    stacks: tuple[Stacks, ...] = ()
    notes: tuple[str, ...] = ()


class Supplement(Record, frozen=True, tag="supplement"):
    """Stacks that took too long to wait for, and later faults. They belong to the capture before them."""

    processes: tuple[LateStacks, ...] = ()
    faults: tuple[Fault, ...] = ()


def check(processes: Iterable[Process]) -> None:
    """Raises ValueError for what types alone let through. For whatever has been decoded."""
    reach: dict[int, tuple[int, int]] = {}
    for ring in (process.ring for process in processes if process.ring and process.ring.calls):
        if id(ring.calls) not in reach:
            reach[id(ring.calls)] = max([c.channel for c in ring.calls]), max([c.stack or 0 for c in ring.calls])
        channel, stack = reach[id(ring.calls)]
        if channel >= len(ring.channels) or stack >= max(len(ring.stacks), 1):
            raise ValueError("a call refers to a channel or stack that is not there")
        if len(ring.ages_s) not in (0, len(ring.calls)):
            raise ValueError("the calls and their ages are not as many")


def supplemented(capture: Capture, supplement: Supplement) -> Capture:
    late = {entry.id: entry for entry in supplement.processes}
    processes = tuple(
        msgspec.structs.replace(p, stacks=p.stacks + late[p.id].stacks, notes=p.notes + late[p.id].notes)
        if p.id in late
        else p
        for p in capture.processes
    )
    return msgspec.structs.replace(capture, processes=processes, faults=capture.faults + supplement.faults)


def with_faults(capture: Capture, casualties: Iterable[tuple[Fault, Process]]) -> Capture:
    """The capture with the faults, and with the dying processes as they were seen at those."""
    processes = {process.id: process for process in capture.processes}
    in_order = sorted(casualties, key=lambda casualty: casualty[0].at_s)
    for dying in (process for fault, process in in_order if not fault.minor or process.stacks):
        seen = processes.get(dying.id)
        processes[dying.id] = (
            dying
            if seen is None
            else msgspec.structs.replace(
                seen,
                rank=dying.rank,
                child_of=dying.child_of,
                stacks=dying.stacks or seen.stacks,
                notes=dying.notes + seen.notes,
            )
        )
    faults = tuple(fault for fault, _ in in_order)
    return msgspec.structs.replace(capture, processes=tuple(processes.values()), faults=faults)
