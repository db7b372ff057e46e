"""Decides whether a SIGUSR1 to the agent asks for a capture.

It does not if the whole job got the signal, as it does from Slurm's `--signal`. flightrec's other processes on the node
note each SIGUSR1 of their own, and the agent waits a moment for such a note.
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
        """Whether a signal has come that is yet to be decided on."""
        return self._received_at is not None

    def note_signal(self) -> None:
        if self._received_at is None:
            self._received_at = time.monotonic()

    def take_request(self) -> bool:
        """Returns True once for each signal that went to the agent alone."""
        received_at = self._received_at
        if received_at is None:
            return False
        if time.monotonic() - received_at < _OTHERS_NOTE_WITHIN_S:
            return False
        self._received_at = None
        others_got_it_too = self._runtime.others_signalled_at() >= received_at - _OTHERS_NOTE_WITHIN_S
        return not others_got_it_too
