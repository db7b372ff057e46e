"""Whether the job is standing still while it is captured."""

import time
from collections.abc import Callable

from flightrec.evidence.records import Process

# Ranks go on arriving at the collective that they will hang in for a moment after the fault.
_SETTLING_S = 1.0


class Stall:
    def __init__(self, ranks: Callable[[], list[Process]], lasted_s: float) -> None:
        self._ranks = ranks
        self._since = time.monotonic() - lasted_s
        self._position = self._look()
        self._progressing = False

    def watch(self, patience_s: float) -> None:
        """Returns once nothing has moved for that long, or the job has shown that it keeps moving."""
        started = time.monotonic()
        while (now := time.monotonic()) - self._since < patience_s and not self._progressing:
            time.sleep(0.05)
            if (position := self._look()) != self._position:
                self._position, self._since = position, now
                self._progressing = now - started > _SETTLING_S

    def seconds(self) -> float:
        """How long it has lasted, or 0 if the job is progressing."""
        self._progressing = self._progressing or self._look() != self._position
        return 0.0 if self._progressing else time.monotonic() - self._since

    def _look(self) -> object:
        return {rank.id: rank.moves for rank in self._ranks() if rank.ring or rank.marks}
