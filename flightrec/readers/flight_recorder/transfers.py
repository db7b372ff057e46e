"""Finds the peers of an open batch of transfers that must not be blamed for it."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from flightrec.evidence.records import Group
from flightrec.readers.flight_recorder.summary import DumpSummary


class _Transfer(NamedTuple):
    rank: int
    peer: int
    sends: bool

    @property
    def counterpart(self) -> "_Transfer":
        return _Transfer(self.peer, self.rank, not self.sends)


def global_rank(group: Group, rank_in_group: int) -> int:
    members = group.ranks()
    return members[rank_in_group] if rank_in_group < len(members) else rank_in_group


def find_peers_in_doubt(group: Group, summaries: Mapping[int, DumpSummary], waiting: set[int]) -> dict[int, set[int]]:
    """Returns, for each rank, the peers that wait for nothing and may well have done their part in its batch.

    A batch stays open until its last transfer completes, so it shows only that one of its peers is behind.
    """
    unanswered = _find_unanswered_peers(group, summaries)
    surely_behind: set[int] = set()
    for peers in unanswered.values():
        if len(peers) == 1:
            surely_behind |= peers - waiting
    in_doubt = {}
    for rank, peers in unanswered.items():
        idle = peers - waiting
        if surely_behind or len(idle) > 1:
            in_doubt[rank] = idle - surely_behind
    return in_doubt


def _find_unanswered_peers(group: Group, summaries: Mapping[int, DumpSummary]) -> dict[int, set[int]]:
    """Returns, for each rank that is running a batch, its peers that have no transfer open to match it."""
    open_transfers = set()
    batched = []
    for rank, summary in summaries.items():
        for series in summary.series:
            if series.group != group.name or series.peer is None:
                continue
            transfer = _Transfer(rank, global_rank(group, series.peer), series.sends)
            open_transfers.add(transfer)
            if series.batched:
                batched.append(transfer)

    unanswered: defaultdict[int, set[int]] = defaultdict(set)
    for transfer in batched:
        if transfer.counterpart not in open_transfers:
            unanswered[transfer.rank].add(transfer.peer)
    return unanswered
