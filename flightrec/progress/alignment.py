"""Finds the calls that some ranks have entered and that have not completed, and who is absent from them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from flightrec.evidence.backends import backend_of
from flightrec.evidence.records import Channel, Group, Process
from flightrec.progress.channels import has_open_calls, is_fresh

# A rank's number, and one of its channels.
_RankChannel = tuple[int, Channel]


@dataclass(frozen=True, slots=True)
class Wait:
    """A call that a rank has entered and that has not completed."""

    rank: int
    channel: Channel
    seq: int
    # The ranks that are known not to have entered their side of it.
    absent: frozenset[int] = frozenset()
    # The members with no ring, which may or may not have.
    unseen: frozenset[int] = frozenset()

    @property
    def group(self) -> Group:
        return self.channel.group

    @property
    def is_collective(self) -> bool:
        return self.channel.kind == "collective"


def absent_from(waits: Iterable[Wait]) -> frozenset[int]:
    """Returns the ranks that are absent from any of the waits."""
    # Waits for one call share one set, which may be as large as the job. So each set is taken once.
    distinct = {wait.absent for wait in waits}
    return frozenset().union(*distinct)


def unseen_by(waits: Iterable[Wait]) -> frozenset[int]:
    """Returns the ranks with no ring that any of the waits may be for."""
    distinct = {wait.unseen for wait in waits}
    return frozenset().union(*distinct)


def align(ranks: Mapping[int, Process]) -> list[Wait]:
    """Returns every wait of the living ranks, by comparing the counters of each group's members."""
    recorded = {number for number, process in ranks.items() if process.ring is not None}

    waits: list[Wait] = []
    for group, channels in _channels_by_group(ranks).items():
        collectives = {number: channel for number, channel in channels if channel.kind == "collective"}
        if any(map(has_open_calls, collectives.values())):
            # A rank gets its ring as it enters `init_process_group`, so there, one with none has not entered.
            seen = set(ranks) if group.is_start_up else recorded
            waits += _collective_waits(group, collectives, seen)
        if len(collectives) < len(channels):
            transfers = [(number, channel) for number, channel in channels if channel.kind != "collective"]
            waits += _transfer_waits(transfers, recorded)

    return [wait for wait in waits if not wait.channel.closed and ranks[wait.rank].state != "exited"]


def _channels_by_group(ranks: Mapping[int, Process]) -> dict[Group, list[_RankChannel]]:
    """Returns the channels of each group whose members are known."""
    by_group: defaultdict[Group, list[_RankChannel]] = defaultdict(list)
    for number, process in ranks.items():
        if process.ring is None:
            continue
        for channel in process.ring.channels:
            if channel.group.members:
                by_group[channel.group].append((number, channel))
    return by_group


def _collective_waits(group: Group, channels: Mapping[int, Channel], seen: set[int]) -> Iterator[Wait]:
    members = group.ranks()
    unseen = frozenset(members) - seen

    counts = {}
    for member in members:
        if member in seen:
            counts[member] = channels[member].entered if member in channels else 0
    entered_by_all = min(counts.values(), default=0)

    absent_by_seq: dict[int, frozenset[int]] = {}
    for number, channel in channels.items():
        seq = _oldest_open_call(channel, entered_by_all)
        if seq is None:
            continue
        if seq not in absent_by_seq:
            absent_by_seq[seq] = frozenset(member for member, count in counts.items() if count < seq)
        yield Wait(number, channel, seq, absent_by_seq[seq], unseen)


def _oldest_open_call(channel: Channel, entered_by_all: int) -> int | None:
    """Returns the number of the first collective that is known to be open."""
    completed = channel.completed or 0
    if completed >= channel.entered:
        return None
    is_ahead = channel.entered > entered_by_all

    # On a device, collectives run in order, far behind the CPU: what is stuck is the oldest, whoever has queued
    # fewest. Where they finish in any order, a missing peer is the better evidence.
    if is_fresh(channel) and (not is_ahead or backend_of(channel.group).finishes_in_order):
        return completed + 1

    # A stale counter says nothing, but a collective cannot complete before all have entered it.
    if is_ahead:
        return max(completed, entered_by_all) + 1
    return None


def _transfer_waits(transfers: list[_RankChannel], recorded: set[int]) -> Iterator[Wait]:
    counts: dict[tuple[int, str, int | None], int] = {}
    for number, channel in transfers:
        counts[number, channel.kind, channel.peer] = channel.entered
    unreceived = _count_unreceived(transfers)

    for number, channel in transfers:
        peer = channel.peer
        if peer is None:
            # A receive from any source waits if the rank has posted more receives than it has been sent.
            if unreceived[number] < 0:
                yield Wait(number, channel, channel.entered)
            continue
        if peer not in recorded:
            continue

        is_send = channel.kind == "send"
        other_side = "recv" if is_send else "send"
        matched = counts.get((peer, other_side, number), 0)
        if channel.entered <= matched:
            continue

        peer_takes_from_any = is_send and (peer, "recv", None) in counts
        if not peer_takes_from_any:
            yield Wait(number, channel, matched + 1, frozenset({peer}))
        elif unreceived[peer] > 0:
            yield Wait(number, channel, channel.entered, frozenset({peer}))


def _count_unreceived(transfers: list[_RankChannel]) -> Counter[int | None]:
    """Returns, for each rank, the sends to it less the receives that it has posted."""
    unreceived: Counter[int | None] = Counter()
    for number, channel in transfers:
        if channel.kind == "send":
            unreceived[channel.peer] += channel.entered
        else:
            unreceived[number] -= channel.entered
    return unreceived
