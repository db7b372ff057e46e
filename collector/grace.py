"""Whether the job has been told to end. It may then be saving its work, and flightrec must not end it."""

from collections.abc import Mapping

from flightrec.evidence.records import Process, ProcessId
from flightrec.transport import GRACE_S


class Grace:
    def __init__(self) -> None:
        self._since: float | None = None
        self._ranks: set[ProcessId] = set()

    @property
    def has_begun(self) -> bool:
        return self._since is not None

    def begin(self, ranks: Mapping[int, Process], now: float) -> None:
        self._since = now
        self._ranks = {process.id for process in ranks.values()}

    def follow(self, ranks: Mapping[int, Process], now: float) -> None:
        """The job has moved. It is over the signal if it has started anew, or still works long afterwards."""
        if self._since is None:
            return
        is_anew = bool(ranks and self._ranks) and self._ranks.isdisjoint(process.id for process in ranks.values())
        if is_anew or now - self._since > GRACE_S:
            self._since = None
