"""Finds the Gloo calls that a dump shows as open although they have finished.

Gloo wakes a call's waiter first and retires its entry after, so a dump that is taken in between shows it as open.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from flightrec.evidence.records import Call, Group
from flightrec.readers.flight_recorder.history import Series
from flightrec.readers.flight_recorder.summary import DumpSummary

_OPS_WITH_EQUAL_INPUTS = ("all_reduce", "broadcast", "reduce")


class _Demand(NamedTuple):
    """What must be equal on all members for a call to complete."""

    op: str
    input_shapes: tuple[tuple[int, ...], ...] | None


def find_finished_calls(
    group: Group, summaries: Iterable[DumpSummary], decode_calls: Callable[[bytes], Sequence[Call]]
) -> dict[int, str]:
    """Returns the ops, by number, that some member shows as open though all have entered alike and one has finished."""
    members: list[Series] = []
    distinct_histories = set()
    for summary in summaries:
        for channel, series in enumerate(summary.series):
            if series.group == group.name and series.peer is None:
                members.append(series)
                distinct_histories.add((summary.calls, channel))
    if not members or len(members) < len(group.ranks()):
        return {}

    disputed = _open_on_only_some(members)
    demands: defaultdict[int, set[_Demand]] = defaultdict(set)
    for calls, channel in distinct_histories:
        for call in decode_calls(calls):
            if call.channel == channel and call.seq in disputed:
                demands[call.seq].add(_demand_of(call))
    return {seq: distinct.pop().op for seq, distinct in demands.items() if len(distinct) == 1}


def _open_on_only_some(members: list[Series]) -> set[int]:
    """Returns the numbers of the calls that all have entered, and that are open on some members but not on all."""
    entered_by_all = min(series.entered for series in members)
    open_sets = [set(series.open) for series in members]
    disputed = set.union(*open_sets) - set.intersection(*open_sets)
    return {seq for seq in disputed if seq <= entered_by_all}


def _demand_of(call: Call) -> _Demand:
    shapes = call.operands.input_shapes if call.op in _OPS_WITH_EQUAL_INPUTS else None
    return _Demand(call.op, shapes)
