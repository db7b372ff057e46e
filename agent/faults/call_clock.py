"""Remembers when a rank of this node last entered a collective or a transfer."""

import time

from flightrec.evidence.records import Process


class CallClock:
    def __init__(self) -> None:
        self.last_call_at = time.monotonic()
        self._calls = 0

    def follow(self, ranks: list[Process]) -> None:
        calls = sum(count_entered(rank) for rank in ranks)
        if calls != self._calls:
            self._calls = calls
            self.last_call_at = time.monotonic()

    def stalled_s(self, at: float) -> float:
        """Returns for how long no rank had entered a call at that time, or 0 if none ever has."""
        if not self._calls:
            return 0.0
        return round(max(0.0, at - self.last_call_at), 1)


def count_entered(rank: Process) -> int:
    """Returns how many calls the rank has entered, on all of its channels."""
    if rank.ring is None:
        return 0
    return sum(channel.entered for channel in rank.ring.channels)
