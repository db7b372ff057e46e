"""Where the collector is: here, at the address that the user gave, or wherever the job's board says.

This has a thread of its own, because a shared file system or a name server can block for minutes.
"""

import contextlib
import os
import secrets
import signal
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from flightrec import transport
from flightrec.runtime import Job, Runtime, printable, say
from flightrec.transport import CollectorClaim, Keys, Rendezvous, keys_of, tcp_address

_STALE_AFTER_S = 5.0
_LONGEST_GAP_S = 2.0
_LEAVING_S = 2.0


@dataclass(frozen=True)
class Route:
    address: str
    keys: Keys | None = None


class CollectorLocator:
    def __init__(self, runtime: Runtime, job: Job, wake: Callable[[], None]) -> None:
        self._runtime = runtime
        self._job = job
        self._wake = wake
        self._board = Rendezvous(job.folder)
        self._node, self._secret = runtime.node(), runtime.secret()
        self._found: Route | None = None
        self._beat: tuple[object, float] = None, 0.0
        self._wanted, self._leaving = threading.Event(), threading.Event()
        self._touched_board = self._has_connected = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def route(self, *, connected: bool) -> Route | None:
        """It looks only while there is no connection, so that a healthy job leaves the file system alone."""
        self._wanted.clear() if connected else self._wanted.set()
        self._has_connected |= connected
        return Route(self._runtime.address) if self._runtime.marked("elected") else self._found

    def leave(self) -> None:
        self._leaving.set()
        self._wanted.set()
        self._thread.join(_LEAVING_S)

    def _run(self) -> None:
        gap_s = 0.1
        while not self._leaving.is_set():
            if not self._wanted.is_set():
                self._wanted.wait()
                gap_s, self._beat = 0.1, (None, 0.0)
                continue
            try:
                self._look()
            except OSError as error:
                if self._may_lead():
                    why = f"cannot look for other nodes in {self._job.folder} ({error.strerror})"
                    say(printable(f"warning: {why}, so this one is recorded by itself. Try --collector."))
                    self._lead()
            self._leaving.wait(gap_s := min(gap_s * 1.1, _LONGEST_GAP_S))
        with contextlib.suppress(OSError):
            if self._touched_board and self._runtime.daemon("collector") is None:
                number, ticket = self._board.ticket()
                if not number or (ticket is not None and ticket.node == self._node):
                    self._board.close()

    def _look(self) -> None:
        if self._runtime.marked("elected"):
            with contextlib.suppress(OSError):  # For a collector that is slow to start.
                if self._job.shared and (ticket := self._board.ticket()[1]) and ticket.node == self._node:
                    self._board.beat()
        elif self._has_connected and self._runtime.ended():
            return  # The collector has left because the job has, and needs no successor.
        elif self._job.collector is not None:
            self._look_at_address(*self._job.collector)
        else:
            self._look_at_board()

    def _look_at_address(self, host: str, port: int) -> None:
        if self._may_lead() and transport.where_to_listen(host, port) is not None:
            self._lead()
        elif address := transport.first_to_answer(transport.resolved(host), port):
            self._follow(address, port, self._secret)

    def _look_at_board(self) -> None:
        self._touched_board = True
        number, ticket = self._board.ticket()
        if self._may_lead() and (not number or self._is_stale(number, ticket)):
            secret = "" if self._secret else secrets.token_urlsafe(32)
            if self._board.claim(
                number + 1, CollectorClaim(self._node, socket.gethostname(), self._runtime.place, secret)
            ):
                self._lead()
        elif ticket is None or not ticket.port:
            if "knock" not in self._board.names():
                self._board.open()
                self._board.put("knock", b"")
        elif secret := ticket.secret or self._secret:
            named = [address for address in transport.resolved(ticket.host) if not transport.is_loopback(address)]
            here = ["127.0.0.1"] if ticket.host == socket.gethostname() else []
            if address := transport.first_to_answer([*named, *here, *ticket.addresses, "127.0.0.1"], ticket.port):
                self._follow(address, ticket.port, secret)

    def _is_stale(self, number: int, ticket: CollectorClaim | None) -> bool:
        if ticket is not None and ticket.place == self._runtime.place:  # A node has one folder open for a job.
            return True
        if (beat := (number, self._board.get("beat"))) != self._beat[0]:
            self._beat = beat, time.monotonic()
        return time.monotonic() - self._beat[1] > _STALE_AFTER_S

    def _may_lead(self) -> bool:
        """The collector speaks on a wrapper's standard error."""
        return self._runtime.is_wrapped() and not self._leaving.is_set()

    def _lead(self) -> None:
        with contextlib.suppress(OSError):
            self._runtime.mark("elected")
            for wrapper in self._runtime.members("wrapper"):
                if wrapper.alive():
                    os.kill(wrapper.pid, signal.SIGCHLD)  # It wakes, and starts whichever daemon is missing.
        self._wake()

    def _follow(self, address: str, port: int, secret: str) -> None:
        self._found = Route(tcp_address(address, port), keys_of(secret))
        self._wake()
