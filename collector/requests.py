"""Questions to the agents, and their answers put together."""

import itertools
from dataclasses import dataclass, field

from flightrec.collector.nodes import Nodes
from flightrec.evidence.records import Capture, ProcessId, Trigger
from flightrec.runtime import now_text
from flightrec.transport import Depth, Message, NodeCapture, NodeSupplement, Server, TakeCapture, TakeSupplement

_ANSWER_S = 75.0  # Longer than an agent whose every tool runs into its deadline.


@dataclass
class Request:
    number: int
    awaited: set[bytes]
    deadline: float

    def settled(self, alive: set[bytes], now: float) -> bool:
        return not self.awaited & alive or now > self.deadline


@dataclass
class CaptureRequest(Request):
    trigger: Trigger
    depth: Depth
    answers: dict[bytes, NodeCapture] = field(default_factory=dict)
    outlasted_stall: bool = False  # The job has moved since it was asked for.

    @property
    def is_torn(self) -> bool:
        """Nodes that left without answering would be shown at their end, and the rest in a stall that is over."""
        return self.trigger == "timeout" and self.outlasted_stall and bool(self.awaited)


class Requests:
    """One capture and one supplement may be under way at a time. The answers to any before them are dropped."""

    def __init__(self, link: Server, nodes: Nodes) -> None:
        self._link = link
        self._nodes = nodes
        self._numbers = itertools.count(1)
        self.capture: CaptureRequest | None = None
        self.supplement: Request | None = None

    def tell_all(self, message: Message, now: float) -> None:
        self._link.send_to_all(self._nodes.peers(now), message)

    def take_capture(
        self,
        trigger: Trigger,
        depth: Depth,
        stalled_s: float,
        patience_s: float,
        now: float,
        clock_s: float,
        *,
        ras: bool,
    ) -> None:
        self.capture = CaptureRequest(next(self._numbers), self._nodes.peers(now), now + _ANSWER_S, trigger, depth)
        alone = self._nodes.may_be_one_process()
        self.tell_all(TakeCapture(self.capture.number, stalled_s, patience_s, depth, alone, clock_s, ras), now)

    def take_supplement(self, children: tuple[ProcessId, ...], suspects: tuple[ProcessId, ...], now: float) -> None:
        self.supplement = Request(next(self._numbers), self._nodes.peers(now), now + _ANSWER_S)
        self.tell_all(TakeSupplement(self.supplement.number, children, suspects), now)

    def accept(self, peer: bytes, answer: NodeCapture | NodeSupplement) -> bool:
        request = self.capture if isinstance(answer, NodeCapture) else self.supplement
        if request is None or request.number != answer.request:
            return False
        request.awaited.discard(peer)
        if isinstance(request, CaptureRequest) and isinstance(answer, NodeCapture):
            request.answers[peer] = answer
        return True

    def answered(self, now: float) -> CaptureRequest | None:
        """The capture under way, if no more of it will come."""
        alive = self._nodes.peers(now)
        if self.supplement and self.supplement.settled(alive, now):
            self.supplement = None
        return self.capture if self.capture and self.capture.settled(alive, now) else None

    def finish(self, request: CaptureRequest, now: float) -> Capture:
        self.capture = None
        answers = request.answers.values()
        answered = (process for answer in answers for process in answer.processes)
        gone = (*self._nodes.parted_ranks(), *self._nodes.vanished_ranks(now))
        processes = {process.id: process for process in (*gone, *answered)}
        return Capture(
            trigger=request.trigger,
            time=now_text(),
            stalled_s=round(min((answer.stalled_s for answer in answers), default=0.0), 3),
            processes=tuple(processes.values()),
            notes=tuple(note for answer in answers for note in answer.notes),
            missing=tuple(self._nodes.missing(request.answers, now)),
            communicators=max((answer.communicators for answer in answers), key=len, default=()),
            devices=tuple(device for answer in answers for device in answer.devices),
        )
