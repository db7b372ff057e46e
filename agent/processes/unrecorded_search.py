"""Keeps count of the ranks that the hooks did not reach."""

from flightrec.agent.processes.rank_table import RankTable
from flightrec.evidence.records import Process

_FIRST_GAP_S = 1.0
_GAP_GROWTH = 1.2
_LONGEST_GAP_S = 60.0


class UnrecordedSearch:
    """Searches ever more rarely, because walking the process table is the costliest thing that an idle agent does."""

    def __init__(self, rank_table: RankTable) -> None:
        self.count = 0
        self._rank_table = rank_table
        self._gap_s = _FIRST_GAP_S
        self._next_search_at = 0.0

    def update(self, recorded: list[Process], now: float, *, may_search: bool) -> None:
        whole_job_is_recorded = bool(recorded) and len(recorded) == recorded[0].world_size
        if whole_job_is_recorded:
            self.count = 0
        elif may_search and now >= self._next_search_at:
            self.count = self._rank_table.count_unrecorded()
            self._gap_s = min(self._gap_s * _GAP_GROWTH, _LONGEST_GAP_S)
            self._next_search_at = now + self._gap_s
