"""SIGUSR1 asks the agent for a capture, unless the whole job got it, as Slurm's `--signal` sends it.

flightrec's other processes on the node note each SIGUSR1 of their own, and the agent waits a moment for that.
"""

import time

from flightrec.runtime import Runtime

_OTHERS_NOTE_WITHIN_S = 0.75


class CaptureSignal:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._received_at: float | None = None

    @property
    def is_pending(self) -> bool:
        return self._received_at is not None

    def receive(self) -> None:
        self._received_at = self._received_at or time.monotonic()

    def is_an_order(self) -> bool:
        """True once, for a signal that nobody else has noted."""
        received_at = self._received_at
        if received_at is None or time.monotonic() - received_at < _OTHERS_NOTE_WITHIN_S:
            return False
        self._received_at = None
        return self._runtime.others_signalled_at() < received_at - _OTHERS_NOTE_WITHIN_S
