"""Whoever hears from the collector: its standard error, the other nodes', and each `flightrec collect` that waits."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterable

import msgspec

from flightrec.collector.case import Case
from flightrec.reports import Line, show
from flightrec.transport import MAX_MESSAGE_BYTES, Collect, Collected, Message, Server, Tell


class Audience:
    def __init__(self, link: Server) -> None:
        self._link = link
        self.relays: dict[str, bytes] = {}  # By node: the agents whose standard error is not ours.
        self.clients: list[tuple[Collect, Callable[[Message], None]]] = []
        self.signalled = False  # Somebody has asked for a verdict on the job's standard error.

    def print(self, lines: Iterable[Line]) -> None:
        lines = list(lines)
        for peer in self.relays.values():
            self._link.send(peer, Tell(tuple(map(tuple, lines))))
        with contextlib.suppress(OSError):
            show(lines, sys.stderr)

    def say(self, text: str) -> None:
        self.print([[(f"flightrec: {text}", "")]])

    def answer(self, case: Case) -> None:
        for question, client in self.clients:
            fits = question.with_capture and len(msgspec.msgpack.encode(case.capture)) < MAX_MESSAGE_BYTES // 2
            client(
                Collected(
                    case.verdict, os.fsencode(case.folder) if case.folder else None, case.capture if fits else None
                )
            )
        self.clients, self.signalled = [], False
