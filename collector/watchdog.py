"""When a stall has lasted too long. A pure function of what it is told, and of the time that it is given."""

import math
from dataclasses import dataclass

# `--timeout auto`.
_SHORTEST_LIMIT_S = 10.0
_STARTING_LIMIT_S = 60.0
_LONGEST_LIMIT_S = 480.0
_MARGIN = 3
_BEFORE_BACKEND = 0.6  # Of the backend's own timeout.
CONFIRMED_AFTER_S = 540.0  # Just before NCCL's default timeout ends the job.

_LONGEST_STEP_S = 2.0


@dataclass
class Watchdog:
    timeout_s: float | None  # None is `auto`.
    stalled_s: float = 0.0
    starting: bool = False  # Ranks start minutes apart on a slow file system.
    backend_timeout_s: float = math.inf
    phase_limit_s: float | None = None
    has_moved: bool = False  # The first position is no move.
    _position: object = None
    _looked_at: float | None = None
    _longest_wait_s: float = 0.0
    _last_gap_s: float = 0.0
    _waited: bool = False
    _not_the_phase: bool = False
    _postponed_to_s: float = 0.0
    _sampled_at_s: float = 0.0

    def observe(self, position: object, now: float) -> bool:
        """Takes anything that changes whenever the job moves. Returns whether it has."""
        # Time in which nobody looked, because a daemon was stopped or silent, is no stall.
        step = 0.0 if self._looked_at is None else min(now - self._looked_at, _LONGEST_STEP_S)
        self._looked_at = now
        if position == self._position:
            self.stalled_s += step
            return False
        self.has_moved = self._position is not None
        if self._waited and not self.phase_limit_s:  # A pause that the job has named says nothing of the others.
            self._longest_wait_s = max(self._longest_wait_s, self.stalled_s)
        self._last_gap_s = max(self.stalled_s, self._last_gap_s * 0.95)
        self._position, self.stalled_s, self._waited, self._postponed_to_s = position, 0.0, False, 0.0
        self._sampled_at_s, self._not_the_phase = 0.0, False
        return True

    def note_waiting(self) -> None:
        """A rank waits in this stall, so if it ends, its length is one that the job can survive."""
        self._waited = True

    @property
    def limit_s(self) -> float:
        phase_s = self.phase_limit_s or 0.0
        return phase_s if phase_s and not self._not_the_phase else max(phase_s, self._own_limit_s)

    @property
    def is_a_guess(self) -> bool:
        return self.timeout_s is None and self.limit_s != self.phase_limit_s

    def excuse_the_rest(self) -> bool:
        """The stall is not a phase's doing, so a short one's limit is not for it. Returns whether that gives time."""
        self._not_the_phase = True
        return self.phase_limit_s is not None and not self.overdue

    @property
    def _own_limit_s(self) -> float:
        if self.timeout_s:
            return self.timeout_s
        shortest = _STARTING_LIMIT_S if self.starting else _SHORTEST_LIMIT_S
        return min(max(shortest, _MARGIN * self._longest_wait_s), self._last_chance_s)

    @property
    def _last_chance_s(self) -> float:
        return min(_LONGEST_LIMIT_S, _BEFORE_BACKEND * self.backend_timeout_s)

    def excuse_work(self) -> bool:
        """A late rank is working. Under `auto` that earns it more time, once a stall. Returns whether it has."""
        until_s = min(_MARGIN * self.limit_s, self._last_chance_s)
        if not self.is_a_guess or self.stalled_s >= until_s:
            return False
        self._postponed_to_s = until_s
        return True

    @property
    def overdue(self) -> bool:
        return self.stalled_s > max(self.limit_s, self._postponed_to_s)

    def take_sample(self) -> bool:
        """True once a stall is unusual for this job, and again each time that it has doubled."""
        due = self.stalled_s > max(self.patience_s, 2 * self._sampled_at_s)
        if due:
            self._sampled_at_s = self.stalled_s
        return due

    def postpone(self) -> None:
        """A capture found nobody held up. Look again, ever more rarely, while this stall lasts."""
        self._postponed_to_s = 2 * self.stalled_s

    @property
    def patience_s(self) -> float:
        """How long a capture that somebody asked for must see no move before that means anything."""
        return min(max(2.0, 2 * self._last_gap_s), 10.0)
