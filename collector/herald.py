"""The collector's presence on the job's board. It has a thread of its own, because that file system can block."""

import contextlib
import functools
import queue
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from flightrec.runtime import Job, Runtime
from flightrec.transport import CollectorClaim, Message, Rendezvous, decode, encode, own_addresses

_TURN_S = 0.5
_RIVAL_DEAD_S = 3.0
_LEAVING_S = 2.0


class Herald:
    def __init__(self, runtime: Runtime, job: Job, wake: Callable[[], None]) -> None:
        self._job = job
        self._wake = wake
        self._board = Rendezvous(job.folder)
        self._given = runtime.secret()
        secret = "" if self._given else secrets.token_urlsafe(32)
        self._ticket = CollectorClaim(runtime.node(), socket.gethostname(), runtime.place, secret)
        self._rival: tuple[object, float] | None = None
        self._asks: queue.SimpleQueue[tuple[str, Message]] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[tuple[str, Message]] = queue.SimpleQueue()
        self._turn, self._leaving = threading.Event(), False
        self.posted = False  # The board is there, and this collector's.
        self.knocked = False
        self.deposed = False  # Another node's collector has been elected since.
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    @property
    def secret(self) -> str:
        return self._ticket.secret or self._given

    @property
    def port(self) -> int:
        """That of the collector before this one on this node, at first. Agents are still dialling it."""
        return self._ticket.port

    def announce(self, port: int) -> None:
        self._ticket = replace(self._ticket, port=port, addresses=own_addresses())
        self._turn.set()

    def asks(self) -> Iterator[tuple[Message, Callable[[Message], None]]]:
        while not self._asks.empty():
            name, question = self._asks.get()
            yield question, functools.partial(self._answer, name)

    def leave(self) -> None:
        self._leaving = True
        self._turn.set()
        self._thread.join(_LEAVING_S)

    def _answer(self, name: str, answer: Message) -> None:
        self._answers.put((name, answer))
        self._turn.set()

    def _run(self) -> None:
        while not self._leaving:
            with contextlib.suppress(OSError):
                self._tend()
            self._turn.wait(_TURN_S)
            self._turn.clear()
        with contextlib.suppress(OSError):
            number, ticket = self._board.ticket()
            if not number or (ticket is not None and ticket.node == self._ticket.node):
                self._board.close()

    def _tend(self) -> None:
        names = self._board.names()
        if not (names or self._job.announced) or not self._hold_the_ticket():
            return
        self._board.beat()
        self.posted, self.knocked = True, self.knocked or "knock" in names or bool(self._ticket.port)
        for name in (name for name in names if name.startswith("ask-")):
            if (question := decode(self._board.get(name))) is not None:
                self._asks.put((name.removeprefix("ask-"), question))
            self._board.drop(name)
        while not self._answers.empty():
            name, answer = self._answers.get()
            self._board.put(f"answer-{name}", encode(answer))
        self._wake()

    def _hold_the_ticket(self) -> bool:
        number, ticket = self._board.ticket()
        if ticket is not None and ticket.node == self._ticket.node:
            if not self.posted:
                self._ticket = ticket
            elif ticket != self._ticket:
                self._board.post(number, self._ticket)
            return True
        if number and not (ticket is not None and ticket.place == self._ticket.place) and not self._has_died(number):
            return False
        return self._board.claim(number + 1, self._ticket)

    def _has_died(self, number: int) -> bool:
        """Whether the other node's ticket is a dead job's."""
        beat, now = (number, self._board.get("beat")), time.monotonic()
        if self._rival is None or beat != self._rival[0]:
            self.deposed = self._rival is not None and self._job.shared and self._job.collector is None
            self._rival = beat, now
        return now - self._rival[1] > _RIVAL_DEAD_S
