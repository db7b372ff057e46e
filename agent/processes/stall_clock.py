"""Measures for how long the ranks of this node have stood still."""

import time

from flightrec.evidence.records import Process


class StallClock:
    def __init__(self) -> None:
        self._moves = 0
        self._moved_at = time.monotonic()

    @property
    def stalled_s(self) -> float:
        return time.monotonic() - self._moved_at

    def follow(self, ranks: list[Process], now: float) -> bool:
        """Starts the clock again if a rank has moved. Returns whether the ranks are stalled."""
        moves = sum(rank.moves for rank in ranks)
        # A job that has been suspended as a whole is not stalled, and neither is one with no ranks.
        is_suspended = all(rank.state == "stopped" for rank in ranks)
        if moves == self._moves and not is_suspended:
            return True
        self._moves = moves
        self._moved_at = now
        return False
