"""Finds the side of a split group that left the order of calls which all had kept. That needs no majority."""

import itertools
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

from flightrec.analysis.view.history import CallSignature, History

# A call is a habit once it has followed another this many times.
_TIMES_THAT_MAKE_A_HABIT = 2
# Each search goes through a whole history many times over, so a large job gets only so many.
_MOST_SEARCHES = 64


@dataclass(frozen=True)
class Departure:
    """At `seq`, some histories have the usual call, and the others have another."""

    seq: int
    kept: History
    departed: tuple[History, ...]

    def is_of(self, history: History) -> bool:
        return any(history is departed for departed in self.departed)

    def lasts_until(self, seq: int) -> bool:
        """Returns whether the one side keeps its habit up to that number, and the others stay off its path."""
        for number in range(self.seq, seq + 1):
            if number not in self.kept or not _keeps_habit(self.kept, number):
                return False
            if any(history.get(number) == self.kept[number] for history in self.departed):
                return False
        return self.seq <= seq


def find_departures(histories: Sequence[History], settled: Container[int] = ()) -> Iterator[Departure]:
    """Yields the departures among a group's distinct histories, the latest first. It passes over `settled` numbers."""
    differences = [seq for seq in _first_differences(histories) if seq not in settled]
    for seq in differences[::-1][: _MOST_SEARCHES // len(histories)]:
        departure = _departure_at(histories, seq)
        if departure is not None:
            yield departure


def _first_differences(histories: Sequence[History]) -> list[int]:
    """Returns the numbers at which the histories begin to differ, in a way that they have not before."""
    first, *others = histories
    seen = set()
    numbers = []
    did_agree = False
    for seq in sorted(set(first).intersection(*others)):
        calls = tuple(history[seq] for history in histories)
        if did_agree and calls not in seen and len(set(calls)) > 1:
            numbers.append(seq)
        # Ranks may make one call from different lines in every step, which is no disagreement.
        did_agree = len(set(calls)) == 1 or calls in seen
        seen.add(calls)
    return numbers


def _departure_at(histories: Sequence[History], seq: int) -> Departure | None:
    kept = []
    departed = []
    for history in histories:
        keeps_habit = _keeps_habit(history, seq)
        if keeps_habit is None:
            return None
        if keeps_habit:
            kept.append(history)
        else:
            departed.append(history)

    usual_demands = {history[seq].demand for history in kept}
    if len(usual_demands) != 1 or not departed:
        return None
    return Departure(seq, kept[0], tuple(departed))


def _keeps_habit(history: History, seq: int) -> bool | None:
    """Returns whether the call at that number is the one that the calls before it lead to, or None if none is."""
    earlier = _calls_before(history, seq)
    if not earlier or _may_be_a_rare_habit(history[seq], earlier, is_whole=len(earlier) == seq - 1):
        return None

    followers = [earlier[index - 1] for index in range(1, len(earlier)) if earlier[index] == earlier[0]]
    if len(followers) >= _TIMES_THAT_MAKE_A_HABIT and len(set(followers)) == 1:
        return history[seq] == followers[0]

    # Sizes may vary with the data, so from here on only the op and the lines count.
    usual_place = _usual_place([_place_of(call) for call in earlier])
    if usual_place is None:
        return None
    return _place_of(history[seq]) == usual_place


def _may_be_a_rare_habit(call: CallSignature, earlier: list[CallSignature], *, is_whole: bool) -> bool:
    """Returns whether the call may have come before the history begins, as a checkpoint's does in a long job."""
    if is_whole or call.is_new:
        return False
    return _place_of(call) not in map(_place_of, earlier)


def _calls_before(history: History, seq: int) -> list[CallSignature]:
    """Returns the calls before that number, the latest first, back to the first gap."""
    calls = []
    while seq - 1 in history:
        seq -= 1
        calls.append(history[seq])
    return calls


def _place_of(call: CallSignature) -> object:
    return call.op, call.lines


def _usual_place(places: list[object]) -> object | None:
    """Returns what came next wherever the most of these places came in a row before. The latest place is the first.

    A job that logs in every tenth step has two calls that follow its last one, and only the longer run tells which.
    """
    longest = 0
    followers: set[object] = set()
    for start in range(1, len(places)):
        if len(places) - start < longest:
            break
        length = _length_of_repeat(places, start)
        if length > longest:
            longest = length
            followers = set()
        if length == longest:
            followers.add(places[start - 1])
    if not longest or len(followers) != 1:
        return None

    (follower,) = followers
    times = list(itertools.pairwise(places)).count((follower, places[0]))
    return follower if times >= _TIMES_THAT_MAKE_A_HABIT else None


def _length_of_repeat(places: list[object], start: int) -> int:
    """Returns for how many places the list goes on from that index as it does from its beginning."""
    length = 0
    while start + length < len(places) and places[start + length] == places[length]:
        length += 1
    return length
