"""A group's recent collectives, rank beside rank."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from flightrec.analysis.view.rank import Rank
from flightrec.analysis.view.samples import Stack
from flightrec.evidence.frames import site_of, user_frames
from flightrec.evidence.records import Call, Group
from flightrec.evidence.verdict import Site

# In these, every member must pass the same number of elements.
_OPS_WITH_EQUAL_SIZES = ("all_reduce", "broadcast", "reduce", "all_gather", "reduce_scatter")


@dataclass(frozen=True)
class CallSignature:
    """A call, as far as it should be equal on every member."""

    op: str
    # Its size, dtype and root, in words.
    operands: str
    # The user's lines that led to it. In a majority's history it is None where the ranks differ, as they rightly may.
    lines: tuple[tuple[str, int], ...] | None
    site: Site | None
    # It is known to be the first call ever from its stack.
    is_new: bool = field(default=False, compare=False)

    @property
    def demand(self) -> str:
        """What the call asks of the peers. Ranks that differ in this cannot complete it together."""
        return self.op + self.operands


# One rank's calls in one group, by their numbers.
History = Mapping[int, CallSignature]

_EMPTY: History = {}


@dataclass(frozen=True)
class SharedHistory:
    history: History
    # How many of the group's ranks have it.
    members: int


def histories_in(group: Group, ranks: Mapping[int, Rank]) -> dict[int, History]:
    """Returns each member's history. Ranks that share their calls get the same object."""
    histories = {}
    for number in group.ranks():
        if number in ranks:
            histories[number] = _history_of(ranks[number], group)
    return histories


def majority_history(histories: list[SharedHistory], group_size: int) -> History:
    """Returns the commonest call at each number where more than half of the group agrees on the demand."""
    votes: defaultdict[int, Counter[CallSignature]] = defaultdict(Counter)
    for shared in histories:
        for seq, call in shared.history.items():
            votes[seq][call] += shared.members

    majority = {}
    for seq in sorted(votes):
        [(commonest, equal_votes)] = votes[seq].most_common(1)
        same_demand = sum(count for call, count in votes[seq].items() if call.demand == commonest.demand)
        if 2 * equal_votes > group_size:
            majority[seq] = commonest
        elif 2 * same_demand > group_size:
            majority[seq] = replace(commonest, lines=None, site=None)
    return majority


def _history_of(rank: Rank, group: Group) -> History:
    ring = rank.process.ring
    if ring is None:
        return _EMPTY
    for index, channel in enumerate(ring.channels):
        if channel.group == group and channel.kind == "collective":
            by_channel = rank.memo.call(_histories_by_channel, ring.calls, ring.stacks)
            return by_channel.get(index, _EMPTY)
    return _EMPTY


def _histories_by_channel(calls: tuple[Call, ...], stacks: tuple[Stack, ...]) -> Mapping[int, History]:
    signatures: dict[object, CallSignature] = {}
    histories: defaultdict[int, dict[int, CallSignature]] = defaultdict(dict)
    for call in calls:
        # The calls of a batch have no order among them.
        if call.batch:
            continue
        key = (call.op, call.operands, call.root, call.stack, call.has_new_stack)
        if key not in signatures:
            signatures[key] = _signature_of(call, stacks)
        histories[call.channel][call.seq] = signatures[key]
    return histories


def _signature_of(call: Call, stacks: tuple[Stack, ...]) -> CallSignature:
    frames = []
    if call.stack is not None and stacks:
        frames = user_frames(stacks[call.stack])
    return CallSignature(
        op=call.op,
        operands=_describe_operands(call),
        lines=tuple((frame.file, frame.line) for frame in frames),
        site=site_of(frames),
        is_new=call.has_new_stack,
    )


def _describe_operands(call: Call) -> str:
    operands = call.operands
    # An all-gather's inputs may differ, and so may a reduce-scatter's outputs.
    shapes = operands.output_shapes if call.op == "all_gather" else operands.input_shapes

    text = ""
    if shapes and call.op in _OPS_WITH_EQUAL_SIZES:
        elements = sum(math.prod(shape) for shape in shapes)
        text += f" of {elements} {operands.dtype}"
    if call.root is not None:
        text += f" with root {call.root}"
    return text
