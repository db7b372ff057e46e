"""Where the ranks stood at an incident's latest capture. Later heartbeats are compared with this."""

import functools
from collections.abc import Mapping

from flightrec.evidence.records import Capture, Process
from flightrec.evidence.verdict import Verdict
from flightrec.progress import Wait, align, current_ranks, expected_ranks


class Baseline:
    """The captured ranks, and those of them that the verdict is about."""

    def __init__(self, capture: Capture, flat_verdict: Verdict) -> None:
        self.ranks, _ = current_ranks(capture.processes)
        self._is_hang = flat_verdict.kind == "hang"

        self._in_waits: set[int] = set()
        for waiting in flat_verdict.waiting:
            self._in_waits.update(waiting.ranks)
            self._in_waits.update(waiting.waits_for)

        # A verdict that names no rank is about all of them.
        named = self._in_waits | blamed_ranks(flat_verdict)
        self.involved = named or set(self.ranks)

    @functools.cached_property
    def awaited(self) -> list[Wait]:
        """The waits for absent ranks, whose arrival would end the hang.

        On a large job these take a while to find, so the verdict does not wait for them.
        """
        # A late arrival undoes no crash.
        if not self._is_hang:
            return []
        return [wait for wait in align(self.ranks) if wait.absent and wait.rank in self._in_waits]

    @property
    def lacks_ranks(self) -> bool:
        """Whether the job has ranks that the capture does not show."""
        return not expected_ranks(self.ranks) <= self.ranks.keys()

    def shares_a_process_with(self, ranks: Mapping[int, Process]) -> bool:
        """Returns whether any of these ranks is the very process that was captured."""
        captured_ids = {process.id for process in self.ranks.values()}
        return any(process.id in captured_ids for process in ranks.values())


def blamed_ranks(verdict: Verdict) -> set[int]:
    """Returns the numbers of the culprits that are ranks."""
    return {culprit.rank for culprit in verdict.culprits if culprit.rank is not None}
