"""Compares a group's distinct histories with each other, and with the majority's."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from flightrec.analysis.view.call_habit import Departure, find_departures
from flightrec.analysis.view.call_shift import CallShift, first_shift
from flightrec.analysis.view.history import History, SharedHistory, majority_history

# Gloo can get a call or two past a difference before anything shows.
RECENT_CALLS = 3
_SIDES = 2

# What each distinct history demands at one number, as pairs of the history's index and its demand.
_Demands = frozenset[tuple[int, str]]


@dataclass(frozen=True)
class Conflict:
    seq: int
    # Where the same difference comes again, after the ranks have agreed in between.
    repeats_at: int | None


class HistoryGroups:
    """A group's members, sorted by their histories. In a large job, many groups can share one of these."""

    def __init__(self, histories: list[SharedHistory], group_size: int) -> None:
        self._histories = [shared.history for shared in histories]
        self.majority = majority_history(histories, group_size)
        self._shifts = {id(history): first_shift(history, self.majority) for history in self._histories}

    def shift_of(self, history: History) -> CallShift | None:
        """Returns where one of the histories gets out of step with the majority's."""
        return self._shifts[id(history)]

    def first_conflict(self, stuck_at: int | None) -> int | None:
        """Returns the first recent number at which ranks ask for different things."""
        last_numbers = [max(history) for history in self._histories if history]
        if stuck_at is not None:
            last_numbers.append(stuck_at)
        last_old_number = min(last_numbers, default=0) - RECENT_CALLS

        # A difference that the ranks have got past before does no harm.
        harmless = {demands for seq, demands in self._conflicts.items() if seq <= last_old_number}
        for seq, demands in self._conflicts.items():
            if seq > last_old_number and demands not in harmless:
                return seq
        return None

    def conflicts_after(self, seq: int) -> list[Conflict]:
        """Returns the later numbers at which ranks ask for different things, but for differences that did no harm."""
        harmless = {demands for number, demands in self._conflicts.items() if number <= seq}
        first_numbers: dict[_Demands, int] = {}
        repeats: dict[_Demands, int] = {}
        for number, demands in self._conflicts.items():
            if demands in harmless:
                continue
            first_numbers.setdefault(demands, number)
            if number > first_numbers[demands] and number - 1 not in self._conflicts:
                repeats.setdefault(demands, number)
        return [Conflict(number, repeats.get(demands)) for demands, number in first_numbers.items()]

    @cached_property
    def departures(self) -> list[Departure]:
        """Where one side left the usual order, and no majority says which call is right. The latest is first."""
        if len(self._histories) < _SIDES:
            return []
        settled = {seq for seq, call in self.majority.items() if call.lines is not None}
        return list(find_departures(self._histories, settled))

    @cached_property
    def first_common_number(self) -> int:
        """The number from which on all the histories go."""
        return max((min(history) for history in self._histories if history), default=0)

    @cached_property
    def _conflicts(self) -> dict[int, _Demands]:
        """The demands at each number where they differ, in order."""
        by_seq: defaultdict[int, dict[int, str]] = defaultdict(dict)
        for index, history in enumerate(self._histories):
            for seq, call in history.items():
                by_seq[seq][index] = call.demand

        conflicts = {}
        for seq in sorted(by_seq):
            demands = by_seq[seq]
            if len(set(demands.values())) > 1:
                conflicts[seq] = frozenset(demands.items())
        return conflicts
