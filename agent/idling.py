"""Decides when the agent may skip a round. A job that only computes and communicates needs one a second.

A round reads every ring and /proc. In between, the agent looks only at the ranks' position, which costs far less.
"""

from flightrec.evidence.records import Process

ROUND_INTERVAL_S = 0.25  # When none is skipped.

_LONGEST_GAP_S = 1.5  # The collector's heartbeat brings a round about every second anyway.
_STALL_AFTER_S = 1.0


class Idling:
    def __init__(self) -> None:
        self.has_moved = False  # Since the last round.
        self._is_allowed = False
        self._position: object = None
        self._moved_at = 0.0
        self._last_round_at = 0.0

    def note_round(self, now: float, position: object, ranks: list[Process], *, is_busy: bool) -> None:
        all_run_normally = bool(ranks) and all(_runs_normally(rank) for rank in ranks)
        self._is_allowed = all_run_normally and not is_busy
        if position != self._position:
            self._position = position
            self._moved_at = now
        self._last_round_at = now
        self.has_moved = False

    def may_skip(self, now: float, position: object) -> bool:
        """Returns whether the round that is due may be skipped. The start and the end of a stall are told at once."""
        if not self._is_allowed or now - self._last_round_at > _LONGEST_GAP_S:
            return False

        if position == self._position:
            stall_may_be_starting = self.has_moved
            return not stall_may_be_starting

        stall_is_ending = now - self._moved_at > _STALL_AFTER_S
        if stall_is_ending:
            return False
        self._position = position
        self._moved_at = now
        self.has_moved = True
        return True


def _runs_normally(rank: Process) -> bool:
    if rank.ring is None or rank.ring.exiting:
        return False
    return rank.state not in ("stopped", "exited")
