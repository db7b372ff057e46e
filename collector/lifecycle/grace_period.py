"""The time after the job has been told to end, in which it may be saving its work."""

from collections.abc import Mapping

from flightrec.evidence.records import Process
from flightrec.transport import GRACE_S


class GracePeriod:
    """Remembers when the job was told to end, and which processes it then had."""

    def __init__(self, ranks: Mapping[int, Process], now: float) -> None:
        self._started_at = now
        self._process_ids = {process.id for process in ranks.values()}

    def is_outlived(self, ranks: Mapping[int, Process], now: float) -> bool:
        """Returns whether a job that has just moved is over the signal: it has started anew, or long survived it."""
        if now - self._started_at > GRACE_S:
            return True
        if not ranks or not self._process_ids:
            return False
        return self._process_ids.isdisjoint(process.id for process in ranks.values())
