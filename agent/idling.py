"""When an agent may skip its round. A job that only computes and communicates needs one a second."""

from flightrec.evidence.records import Process

_ROUND_S = 1.5  # The collector's pulse brings one about every second.
_STALL_S = 1.0


class Idling:
    def __init__(self) -> None:
        self.has_moved = False  # Since the last round.
        self._allowed = False
        self._position: object = None
        self._round_at = self._moved_at = 0.0

    def round_made(self, now: float, position: object, ranks: list[Process], *, busy: bool) -> None:
        plain = (p.ring is not None and not p.ring.exiting and p.state not in ("stopped", "exited") for p in ranks)
        self._allowed = bool(ranks) and all(plain) and not busy
        self._moved_at = now if position != self._position else self._moved_at
        self._round_at, self._position, self.has_moved = now, position, False

    def may_skip(self, now: float, position: object) -> bool:
        """The start of a stall and its end are told at once."""
        moves, was_stalled = position != self._position, now - self._moved_at > _STALL_S
        if not self._allowed or now - self._round_at > _ROUND_S or (was_stalled if moves else self.has_moved):
            return False
        if moves:
            self._position, self._moved_at, self.has_moved = position, now, True
        return True
