"""`flightrec top`'s questions. They read the rings alone, pause nothing and store nothing."""

import itertools
from collections.abc import Callable

from flightrec.analysis import overview
from flightrec.collector.nodes import Nodes
from flightrec.evidence.records import Capture
from flightrec.transport import Message, NodeCapture, Server, StatusReply, TakeCapture

_ANSWER_S = 2.0  # An agent that is in a capture answers later, and its heartbeat stands in.


class Glances:
    def __init__(self, link: Server, nodes: Nodes, job: str) -> None:
        self._link, self._nodes, self._job = link, nodes, job
        self._numbers = itertools.count(-2, -1)  # Captures count up from 1, and a lone agent's is -1.
        self._under_way: tuple[int, set[bytes], float] | None = None
        self._answers: dict[bytes, NodeCapture] = {}
        self.clients: list[Callable[[Message], None]] = []

    def accept(self, peer: bytes, answer: NodeCapture) -> None:
        if self._under_way is not None and answer.request == self._under_way[0]:
            self._answers[peer] = answer

    def act(self, now: float, clock_s: float, stalled_s: float, headline: str) -> None:
        if self._under_way is None and self.clients:
            number, peers, _ = self._under_way = next(self._numbers), self._nodes.peers(now), now + _ANSWER_S
            self._link.send_to_all(peers, TakeCapture(number, 0.0, 0.0, "rings", at_s=clock_s))
        if self._under_way is not None and (self._answers.keys() >= self._under_way[1] or now > self._under_way[2]):
            missing = tuple(self._nodes.missing(self._nodes.peers(now), now))
            silent = {rank for node in missing for rank in node.ranks}
            known = [process for rank, process in self._nodes.ranks().items() if rank not in silent]
            processes = {p.id: p for p in (*known, *(p for answer in self._answers.values() for p in answer.processes))}
            rows = overview(Capture("collect", "", stalled_s, tuple(processes.values()), missing=missing))
            for client in self.clients:
                client(StatusReply(self._job, rows, round(stalled_s, 1), headline))
            self.clients, self._answers, self._under_way = [], {}, None
