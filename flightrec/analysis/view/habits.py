"""Finds where a rank has just departed from the order in which it always issued its calls."""

import itertools
from collections import defaultdict
from dataclasses import dataclass

from flightrec.analysis.view.rank import Rank
from flightrec.evidence.records import Call

_RECENT_CALLS = 8

# A call's channel and stack, which together tell one call of a loop from the others.
_Place = tuple[int, int | None]


@dataclass(frozen=True)
class BrokenHabit:
    issued: Call
    # What had always come at that point.
    usual: Call


def broken_habit(rank: Rank) -> BrokenHabit | None:
    """Returns the first recent call that did not follow the one before it as it always had."""
    return rank.memo.call(_find_broken_habit, rank.calls)


def _find_broken_habit(calls: tuple[Call, ...]) -> BrokenHabit | None:
    first_recent = len(calls) - _RECENT_CALLS
    followers: defaultdict[_Place, dict[_Place, Call]] = defaultdict(dict)
    for position, (previous, call) in enumerate(itertools.pairwise(calls), start=1):
        known = followers[previous.channel, previous.stack]
        place = (call.channel, call.stack)
        if known and place not in known and position >= first_recent:
            return BrokenHabit(issued=call, usual=next(iter(known.values())))
        known[place] = call
    return None
