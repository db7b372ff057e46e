"""Finds where a rank has just departed from the order in which it always issued its calls."""

import itertools
from collections import defaultdict
from dataclasses import dataclass

from flightrec.analysis.view.rank import Rank
from flightrec.evidence.records import Call

_RECENT_CALLS = 8
# At the start of a ring that has lost its older calls, every usual call is seen for the first time.
_CALLS_THAT_MAKE_A_HABIT = 32

# A call's channel and stack, which together tell one call of a loop from the others.
_Place = tuple[int, int | None]


@dataclass(frozen=True)
class BrokenHabit:
    position: int
    issued: Call
    # What had always come at that point.
    usual: Call


def broken_habit(rank: Rank, last_position: int) -> BrokenHabit | None:
    """Returns the first of the few calls up to that position that did not follow the one before as it always had."""
    return _first_between(rank, last_position - _RECENT_CALLS, last_position)


def broken_habit_in_step(rank: Rank, position: int) -> BrokenHabit | None:
    """Returns the first such call since the rank last issued the call at that position, which is one step earlier."""
    if position < 0:
        return None
    call = rank.calls[position]
    for earlier in reversed(range(position)):
        if (rank.calls[earlier].channel, rank.calls[earlier].stack) == (call.channel, call.stack):
            return _first_between(rank, earlier, position)
    return None


def is_first_of_its_place(rank: Rank, position: int) -> bool:
    """Returns whether the ring has no earlier call on the same channel and from the same stack."""
    call = rank.calls[position]
    first_positions = rank.memo.call(_first_positions, rank.calls)
    return first_positions[call.channel, call.stack] == position


def has_lost_calls(rank: Rank) -> bool:
    """Returns whether the ring no longer has the rank's first calls."""
    return len(rank.calls) < sum(channel.entered for channel in rank.channels)


def _first_between(rank: Rank, after: int, last: int) -> BrokenHabit | None:
    if has_lost_calls(rank):
        after = max(after, _CALLS_THAT_MAKE_A_HABIT)
    for habit in rank.memo.call(_find_broken_habits, rank.calls):
        if after < habit.position <= last:
            return habit
    return None


def _find_broken_habits(calls: tuple[Call, ...]) -> list[BrokenHabit]:
    broken = []
    followers: defaultdict[_Place, dict[_Place, Call]] = defaultdict(dict)
    for position, (previous, call) in enumerate(itertools.pairwise(calls), start=1):
        known = followers[previous.channel, previous.stack]
        place = (call.channel, call.stack)
        if known and place not in known:
            broken.append(BrokenHabit(position, issued=call, usual=next(iter(known.values()))))
        known[place] = call
    return broken


def _first_positions(calls: tuple[Call, ...]) -> dict[_Place, int]:
    first: dict[_Place, int] = {}
    for position, call in enumerate(calls):
        first.setdefault((call.channel, call.stack), position)
    return first
