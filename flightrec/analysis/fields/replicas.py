"""Turns the flat rank numbers in a verdict's entries into replicas, and ranks within those."""

from collections.abc import Iterable
from typing import TypeVar

from msgspec.structs import replace

from flightrec.analysis.wording.rank_names import RankNames
from flightrec.evidence.verdict import Consequence, Culprit, StackClass, Straggler, Verdict, Waiting

_OfOneRank = TypeVar("_OfOneRank", Culprit, Straggler)
_OfManyRanks = TypeVar("_OfManyRanks", Waiting, StackClass, Consequence)


def with_replicas(verdict: Verdict, names: RankNames) -> Verdict:
    """Returns the verdict as the job's user sees it. Its sentences have the right names already."""
    if not names.has_replicas:
        return verdict
    waiting = _split_by_awaited_replica(verdict.waiting, names)
    return replace(
        verdict,
        culprits=tuple(_in_its_replica(culprit, names) for culprit in verdict.culprits),
        stragglers=tuple(_in_its_replica(straggler, names) for straggler in verdict.stragglers),
        waiting=_split_by_replica(waiting, names),
        stacks=_split_by_replica(verdict.stacks, names),
        consequences=_split_by_replica(verdict.consequences, names),
    )


def _in_its_replica(entry: _OfOneRank, names: RankNames) -> _OfOneRank:
    place = names.place_of(entry.rank)
    if place is None:
        return entry
    return replace(entry, rank=place.rank, replica=place.replica)


def _split_by_replica(entries: Iterable[_OfManyRanks], names: RankNames) -> tuple[_OfManyRanks, ...]:
    split = []
    for entry in entries:
        for replica, ranks in names.by_replica(entry.ranks).items():
            split.append(replace(entry, ranks=tuple(ranks), replica=replica))
    return tuple(split)


def _split_by_awaited_replica(entries: Iterable[Waiting], names: RankNames) -> list[Waiting]:
    split = []
    for entry in entries:
        if not entry.waits_for:
            split.append(entry)
        for replica, ranks in names.by_replica(entry.waits_for).items():
            split.append(replace(entry, waits_for=tuple(ranks), waits_for_replica=replica))
    return split
