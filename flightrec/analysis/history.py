"""A group's recent calls, rank beside rank, and the first place where a rank left the majority's path."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from flightrec.analysis.rank import Rank
from flightrec.evidence.frames import site_of, user_frames
from flightrec.evidence.records import Call, Frame, Group
from flightrec.evidence.verdict import Site

_MOST_SHIFT = 32
_OF_LATE = 8
_RECENT = 3  # Gloo can get a call or two past a difference before anything shows.


@dataclass(frozen=True)
class Step:
    """A call, as far as it should be equal on every member."""

    op: str
    operands: str  # Ranks that differ in this or in the op cannot complete the call together.
    stack: tuple[tuple[str, int], ...] | None  # Ranks may rightly differ in this. None: they do.
    site: Site | None

    @property
    def demand(self) -> str:
        return self.op + self.operands


History = Mapping[int, Step]  # By sequence number.
_NONE: History = {}


@dataclass(frozen=True)
class Slip:
    """From `seq` on a rank is out of step: it issued `extra` calls more than the majority, or fewer if negative."""

    seq: int
    extra: int


def histories(group: Group, ranks: Mapping[int, Rank]) -> dict[int, History]:
    """Ranks that share their calls share one history."""
    found: dict[int, History] = {}
    for rank in (ranks[number] for number in group.ranks() if number in ranks):
        own = next((i for i, c in enumerate(rank.channels) if c.group == group and c.kind == "collective"), -1)
        ring = rank.process.ring
        found[rank.number] = rank.memo.of(_by_channel, ring.calls, ring.stacks).get(own, _NONE) if ring else _NONE
    return found


def _by_channel(calls: tuple[Call, ...], stacks: tuple[tuple[Frame, ...], ...]) -> dict[int, dict[int, Step]]:
    steps: dict[object, Step] = {}
    found: defaultdict[int, dict[int, Step]] = defaultdict(dict)
    for call in (call for call in calls if not call.batch):
        if (key := (call.op, call.operands, call.root, call.stack)) not in steps:
            own = user_frames(stacks[call.stack] if call.stack is not None and stacks else ())
            steps[key] = Step(call.op, _operands(call), tuple((f.file, f.line) for f in own), site_of(own))
        found[call.channel][call.seq] = steps[key]
    return found


def _operands(call: Call) -> str:
    operands, text = call.operands, ""
    # An all-gather's inputs may differ, and so may a reduce-scatter's outputs.
    shapes = operands.output_shapes if call.op == "all_gather" else operands.input_shapes
    if call.op in ("all_reduce", "broadcast", "reduce", "all_gather", "reduce_scatter") and shapes:
        text = f" of {sum(map(math.prod, shapes))} {operands.dtype}"
    return text if call.root is None else f"{text} with root {call.root}"


class Camps:
    """A group's distinct histories, each with how many members have it. Many groups have equal camps."""

    def __init__(self, histories: Sequence[tuple[History, int]], size: int) -> None:
        self._histories, self._size = histories, size
        self.usual = self._majority()
        self._slips = {id(history): first_slip(history, self.usual) for history, _ in histories}

    def slip_of(self, history: History) -> Slip | None:
        return self._slips[id(history)]

    def first_conflict(self, stuck: int | None) -> int | None:
        """The first recent number at which ranks ask for different things. An old one did no harm."""
        ends = [max(history) for history, _ in self._histories if history]
        since = min(ends if stuck is None else [stuck, *ends], default=0) - _RECENT
        harmless = {found for seq, found in self._conflicts.items() if seq <= since}
        return next((seq for seq, found in self._conflicts.items() if seq > since and found not in harmless), None)

    @cached_property
    def _conflicts(self) -> dict[int, frozenset[tuple[int, str]]]:
        demands: defaultdict[int, dict[int, str]] = defaultdict(dict)
        for camp, (history, _) in enumerate(self._histories):
            for seq, step in history.items():
                demands[seq][camp] = step.demand
        return {seq: frozenset(found.items()) for seq, found in sorted(demands.items()) if len(set(found.values())) > 1}

    def _majority(self) -> History:
        """At each number, the commonest step, where more than half of the group agrees on what it demands."""
        votes: defaultdict[int, Counter[Step]] = defaultdict(Counter)
        for history, members in self._histories:
            for seq, step in history.items():
                votes[seq][step] += members
        found = {}
        for seq, steps in sorted(votes.items()):
            step, most = steps.most_common(1)[0]
            if 2 * sum(count for other, count in steps.items() if other.demand == step.demand) > self._size:
                found[seq] = step if 2 * most > self._size else replace(step, stack=None, site=None)
        return found


def first_slip(own: History, others: History) -> Slip | None:
    """The first difference after which the rank's calls are the majority's, shifted.

    A difference that the ranks got over, or that they always have, explains nothing that came later.
    """
    shared = sorted(own.keys() & others.keys())
    if not shared:
        return None
    mine, theirs = _run_from(own, shared[0]), _run_from(others, shared[0])
    only_mine, only_theirs = set(mine) - set(theirs), set(theirs) - set(mine)

    def same(a: Step, b: Step) -> bool:  # Each side may have a line of its own for one call.
        return a == b or (a.demand == b.demand and (b.stack is None or (a in only_mine and b in only_theirs)))

    def agree(a: Sequence[Step], b: Sequence[Step]) -> bool:
        return bool(a and b) and all(map(same, a, b))

    for at in (at for at, pair in enumerate(zip(mine, theirs, strict=False)) if not same(*pair)):
        for shift in range(1, _MOST_SHIFT + 1):
            extra, fewer = agree(mine[at + shift :], theirs[at:]), agree(mine[at:], theirs[at + shift :])
            if extra or fewer:
                # In a loop of two calls, one more looks just like one fewer. Who got further tells them apart.
                ahead = len(mine) > len(theirs) or (len(mine) == len(theirs) and mine[-1] in theirs[:-1])
                return Slip(shared[0] + at, shift if extra and (ahead or not fewer) else -shift)
    return None


def broken_habit(rank: Rank) -> tuple[Call, Call] | None:
    """The first call of late that did not follow the one before as it always had, and what used to follow."""
    return rank.memo.of(_broken_habit, rank.calls)


def _broken_habit(calls: tuple[Call, ...]) -> tuple[Call, Call] | None:
    followers: defaultdict[object, dict[object, Call]] = defaultdict(dict)
    for position, (before, call) in enumerate(itertools.pairwise(calls), 2):
        seen, key = followers[before.channel, before.stack], (call.channel, call.stack)
        if seen and key not in seen and len(calls) - position < _OF_LATE:
            return call, next(iter(seen.values()))
        seen[key] = call
    return None


def _run_from(history: History, seq: int) -> list[Step]:
    steps = []
    while seq in history:
        steps.append(history[seq])
        seq += 1
    return steps
