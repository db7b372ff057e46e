"""Keeps dying processes waiting until the job has been captured."""

import socket
import time
from collections.abc import Iterable
from typing import NamedTuple

from flightrec.evidence.records import Fault, ProcessId


class _Hold(NamedTuple):
    connection: socket.socket  # The process waits until this is closed.
    deadline: float


class Holds:
    def __init__(self, longest_s: float) -> None:
        self._longest_s = longest_s
        self._holds: dict[ProcessId, _Hold] = {}

    @property
    def is_empty(self) -> bool:
        return not self._holds

    def hold(self, fault: Fault, connection: socket.socket) -> bool:
        """Holds the process, unless its fault is minor or it is held already. Returns whether it does."""
        if fault.minor or fault.id in self._holds:
            return False
        self._holds[fault.id] = _Hold(connection, time.monotonic() + self._longest_s)
        return True

    def release(self, processes: Iterable[ProcessId]) -> None:
        for process in processes:
            hold = self._holds.pop(process, None)
            if hold is not None:
                hold.connection.close()

    def release_all(self) -> None:
        self.release(list(self._holds))

    def release_overdue(self) -> None:
        now = time.monotonic()
        self.release([process for process, hold in self._holds.items() if now > hold.deadline])
