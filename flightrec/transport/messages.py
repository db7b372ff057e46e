"""The messages between agents, the collector and `flightrec collect`: one msgpack frame each."""

from typing import Literal

import msgspec
from msgspec.structs import replace

from flightrec.evidence.packing import Packed, Unpacker, pack
from flightrec.evidence.records import (
    Capture,
    Communicator,
    Count,
    Device,
    Fault,
    Process,
    ProcessId,
    Record,
    Supplement,
    check,
)
from flightrec.evidence.row import Row
from flightrec.evidence.verdict import Verdict
from flightrec.runtime import Job

MAX_MESSAGE_BYTES = 64 << 20
GRACE_S = 120.0  # For so long after the job is told to end, nothing is held or traced, and its work is its last.

# rings: nothing else. samples: /proc and py-spy too, so still no pause. stall: native stacks too, unless
# the job turns out to be progressing. all: native stacks in any case.
Depth = Literal["rings", "samples", "stall", "all"]


class Heartbeat(Record, frozen=True, tag=True):
    """Agent to collector, several times a second."""

    node: str  # Outlasts an agent, so that a new one takes a dead one's place.
    host: str
    job: Job
    ranks: tuple[Process, ...]
    unrecorded: Count = 0  # Ranks that have joined a group, yet have no ring.
    activity: int | None = None  # Only for a job of one process. It grows while that does anything.
    reached: bool = True  # The hooks have run in some process.
    dropped: Count = 0  # Bad messages that the agent has had.
    roll_called: bool = False  # By an earlier collector.
    lost: str = ""  # The host of an earlier collector that fell silent.
    wrapped: bool = True  # If not, the scheduler kills the agent as the node's last task ends.


class CollectorHeartbeat(Record, frozen=True, tag="Pulse"):
    """Collector to agent, every second. Without it an agent knows that it is cut off."""

    collector: str  # Differs for each start.
    host: str
    clock_s: float  # The job's clock.
    has_ranks: bool = False  # On any node.
    roll_called: bool = False
    beat_s: float = 0.0  # The least time between heartbeats. It grows with the job.


class Goodbye(Record, frozen=True, tag=True):
    """Agent to collector: the job has ended on this node. The agent stays until it is dismissed."""

    node: str
    host: str
    finished: bool | None  # It ended by itself, with status 0. None where no wrapper saw it end.
    ranks: tuple[Process, ...] = ()  # With their histories, which a later capture may need.


class Shipment(Record, frozen=True, tag=True):
    """How a message with histories travels: without its processes, which are packed beside it."""

    message: "Goodbye | NodeCapture"
    processes: Packed


class Dismiss(Record, frozen=True, tag=True):
    """Collector to agent."""


class CollectorLeaving(Record, frozen=True, tag="Farewell"):
    """Collector to agent: the job has ended on the collector's node, and the collector leaves."""

    own: Goodbye | None
    explained: bool  # An incident is open, and whatever happens next only follows from that.


class Refusal(Record, frozen=True, tag=True):
    """Collector to an agent of another job."""

    job: str


class Tell(Record, frozen=True, tag=True):
    """Collector to agent: lines for the job's standard error."""

    lines: tuple[tuple[tuple[str, str], ...], ...]


class Faulted(Record, frozen=True, tag=True):
    """Agent to collector. The process may be held until it is released."""

    fault: Fault
    process: Process


class Release(Record, frozen=True, tag=True):
    """Collector to agent: let these processes die."""

    processes: tuple[ProcessId, ...]


class Stopping(Record, frozen=True, tag=True):
    """Agent to collector: the job has been told to end."""

    signal: str
    by_launcher: bool  # A launcher also ends its ranks when all is well.


class RankWarned(Record, frozen=True, tag=True):
    """Agent to collector: a rank is handling a SIGTERM that its launcher did not send."""


class CaptureWanted(Record, frozen=True, tag=True):
    """Agent to collector, on SIGUSR1 or `flightrec.dump()`."""


class TakeCapture(Record, frozen=True, tag=True):
    """Collector to agent."""

    request: int
    stalled_s: float
    patience_s: float  # A stall shorter than this means nothing yet, so watch for longer.
    depth: Depth
    alone: bool = False  # The job has no ranks and no other node, so it may be one plain process.
    at_s: float | None = None  # On the job's clock. Every node gives its calls' ages as of then.
    ras: bool = False  # Ask NCCL's RAS too.

    @property
    def is_asked_for(self) -> bool:
        """By a person or by the job. Only such a capture has to find out whether there is a stall at all."""
        return self.patience_s > 0


class NodeCapture(Record, frozen=True, tag=True):
    """Agent to collector."""

    request: int
    processes: tuple[Process, ...]
    stalled_s: float  # 0 if the job is progressing.
    notes: tuple[str, ...] = ()
    communicators: tuple[Communicator, ...] = ()
    devices: tuple[Device, ...] = ()


class TakeSupplement(Record, frozen=True, tag=True):
    """Collector to agent: the native stacks of the ranks' children, and gdb on the suspects."""

    request: int
    children: tuple[ProcessId, ...]
    suspects: tuple[ProcessId, ...]


class NodeSupplement(Record, frozen=True, tag=True):
    """Agent to collector."""

    request: int
    supplement: Supplement


class Kill(Record, frozen=True, tag=True):
    """Collector to agent: end the job."""


class Collect(Record, frozen=True, tag=True):
    """`flightrec collect` to collector."""

    with_capture: bool = False
    ras: bool = False


class Collected(Record, frozen=True, tag=True):
    """Collector to `flightrec collect`."""

    verdict: Verdict
    incident: bytes | None  # Its path, if it could be saved.
    capture: Capture | None = None


class StatusRequest(Record, frozen=True, tag="Glance"):
    """`flightrec top` to collector."""


class StatusReply(Record, frozen=True, tag="Snapshot"):
    """Collector to `flightrec top`."""

    job: str
    rows: tuple[Row, ...]
    stalled_s: float
    headline: str  # Of the open incident.


Message = (
    Heartbeat
    | CollectorHeartbeat
    | Goodbye
    | Dismiss
    | CollectorLeaving
    | Refusal
    | Tell
    | Faulted
    | Release
    | Stopping
    | RankWarned
    | CaptureWanted
    | TakeCapture
    | NodeCapture
    | TakeSupplement
    | NodeSupplement
    | Kill
    | Collect
    | Collected
    | StatusRequest
    | StatusReply
)

_DECODER: msgspec.msgpack.Decoder[Message | Shipment] = msgspec.msgpack.Decoder(Message | Shipment)


def encode(message: Message) -> bytes:
    if isinstance(message, NodeCapture):
        return msgspec.msgpack.encode(Shipment(replace(message, processes=()), pack(message.processes)))
    if isinstance(message, Goodbye):
        return msgspec.msgpack.encode(Shipment(replace(message, ranks=()), pack(message.ranks)))
    return msgspec.msgpack.encode(message)


class Decoder:
    """All the answers to one request share what is equal in them."""

    def __init__(self) -> None:
        self._latest: dict[object, tuple[int, Unpacker]] = {}

    def decode(self, frame: bytes) -> Message | None:
        """The message, or None if the frame is not a valid one."""
        try:
            if len(frame) > MAX_MESSAGE_BYTES:
                return None
            decoded = _DECODER.decode(frame)
            message = self._unpacked(decoded) if isinstance(decoded, Shipment) else decoded
            check(_processes_in(message))
        except (ValueError, msgspec.MsgspecError, RecursionError):
            return None
        return message

    def _unpacked(self, shipment: Shipment) -> Message:
        message = shipment.message
        request = message.request if isinstance(message, NodeCapture) else 0
        series = (request > 0, request < 0)  # Captures, glances and goodbyes come in between each other.
        if series not in self._latest or self._latest[series][0] != request or self._latest[series][1].is_full:
            self._latest[series] = request, Unpacker()
        processes = self._latest[series][1].unpack(shipment.processes)
        return (
            replace(message, processes=processes)
            if isinstance(message, NodeCapture)
            else replace(message, ranks=processes)
        )


def decode(frame: bytes) -> Message | None:
    return Decoder().decode(frame)


def _processes_in(message: Message) -> tuple[Process, ...]:
    match message:
        case Heartbeat() | Goodbye():
            return message.ranks
        case NodeCapture():
            return message.processes
        case Faulted():
            return (message.process,)
        case CollectorLeaving() if message.own:
            return message.own.ranks
        case Collected() if message.capture:
            return message.capture.processes
    return ()
