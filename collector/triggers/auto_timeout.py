"""`--timeout auto`: a timeout that is learned from the waits that the job has survived."""

import math

_SHORTEST_S = 10.0
# Ranks start minutes apart on a slow file system.
_SHORTEST_AT_START_UP_S = 60.0
_LONGEST_S = 480.0
_SHARE_OF_BACKEND_TIMEOUT = 0.6
# A wait may be this many times as long as the longest before it.
MARGIN = 3

# An incident that rests on this guess is confirmed after so long, just before NCCL's default timeout ends the job.
CONFIRMED_AFTER_S = 540.0


class AutoTimeout:
    """Guesses how long a healthy rank of this job may wait."""

    def __init__(self) -> None:
        self.is_starting_up = False
        self.backend_timeout_s = math.inf
        self._longest_wait_s = 0.0

    @property
    def timeout_s(self) -> float:
        shortest_s = _SHORTEST_AT_START_UP_S if self.is_starting_up else _SHORTEST_S
        learned_s = max(shortest_s, MARGIN * self._longest_wait_s)
        return min(learned_s, self.ceiling_s)

    @property
    def ceiling_s(self) -> float:
        """The longest that a capture can be put off, if it is to come before the backend ends the job."""
        return min(_LONGEST_S, _SHARE_OF_BACKEND_TIMEOUT * self.backend_timeout_s)

    def learn(self, wait_s: float) -> None:
        """Notes the length of a wait that has ended by itself."""
        self._longest_wait_s = max(self._longest_wait_s, wait_s)
