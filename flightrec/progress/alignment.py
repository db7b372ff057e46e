"""Who has entered what the others have not, from counters alone.

The watchdog runs this on heartbeats and the analysis on captures, so the two cannot disagree.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from flightrec.evidence.records import Channel, Group, Process

# A rank reads its backend's counter four times a second while anything is open.
_FRESH_S = 1.5
STILL_S = 0.9  # A rank with no counters looks at its main thread as often.


@dataclass(frozen=True, slots=True)
class Wait:
    """A call that a rank has entered and that has not completed."""

    rank: int
    channel: Channel
    seq: int
    absent: frozenset[int] = frozenset()  # Known not to have entered their side of it.
    unseen: frozenset[int] = frozenset()  # Members with no ring: they may or may not have.


def absent_from(waits: Iterable[Wait]) -> frozenset[int]:
    """Waits for one call share one set, which may be as large as the job. So each is taken once."""
    return frozenset().union(*{wait.absent for wait in waits})


def unseen_by(waits: Iterable[Wait]) -> frozenset[int]:
    return frozenset().union(*{wait.unseen for wait in waits})


def current_ranks(processes: Iterable[Process]) -> tuple[dict[int, Process], set[int]]:
    """The latest attempt's ranks, and the numbers that more than one living process claims."""
    ranks = [process for process in processes if process.rank is not None]
    attempt = ranks[0].id.attempt if ranks else 0
    if len(by_rank := {p.rank or 0: p for p in ranks if p.id.attempt == attempt and not p.presumed}) == len(ranks):
        return {number: by_rank[number] for number in sorted(by_rank)}, set()  # As nearly always, and in one pass.
    # A task whose numbers do not fit the real ranks' is a launcher that has yet to start its own.
    taken, sizes = {p.rank for p in ranks if not p.presumed}, {p.world_size for p in ranks if not p.presumed}
    ranks = [p for p in ranks if not p.presumed or not taken or (p.rank not in taken and p.world_size in sizes)]
    attempt = max((process.id.attempt for process in ranks), default=0)
    ranks = [p for p in ranks if p.id.attempt == attempt or p.replica]  # Each replica restarts by itself.
    ranks = sorted(ranks, key=lambda p: (p.state != "exited", p.id))
    claims = Counter(process.rank for process in ranks if process.state != "exited")
    by_rank = {process.rank: process for process in ranks if process.rank is not None}
    return dict(sorted(by_rank.items())), {rank for rank in by_rank if claims[rank] > 1}


def expected_ranks(ranks: Mapping[int, Process]) -> set[int]:
    """Replicas come and go, so there no number is owed."""
    if any(process.replica for process in ranks.values()):
        return set(ranks)
    return set(range(max((process.world_size or 1 for process in ranks.values()), default=0)))


def phase_limit_s(ranks: Iterable[Process]) -> float | None:
    """The longest timeout of the phases that ranks are in."""
    return max((p.phase_limit_s for p in ranks if p.phase_limit_s and p.state != "exited"), default=None)


def standing_still(ranks: Iterable[Process]) -> set[int]:
    """In a job with no counters, the ranks that have been in one native call for a while, if half of them have."""
    living = [process for process in ranks if process.state != "exited"]
    still = {process.rank or 0 for process in living if (process.still_s or 0) > STILL_S}
    return still if 2 * len(still) >= len(living) else set()


def entered(process: Process, group: Group, kind: str = "collective", peer: int | None = None) -> int:
    channel = channel_of(process, group, kind, peer)
    return channel.entered if channel else 0


def channel_of(process: Process, group: Group, kind: str = "collective", peer: int | None = None) -> Channel | None:
    channels = process.ring.channels if process.ring else ()
    return next((c for c in channels if (c.kind, c.peer, c.group) == (kind, peer, group)), None)


def align(ranks: Mapping[int, Process]) -> list[Wait]:
    recorded = {rank for rank, process in ranks.items() if process.ring is not None}
    by_group: defaultdict[Group, list[tuple[int, Channel]]] = defaultdict(list)
    for rank, process in ranks.items():
        for channel in process.ring.channels if process.ring else ():
            if channel.group.members:
                by_group[channel.group].append((rank, channel))
    waits: list[Wait] = []
    for group, channels in by_group.items():
        # A rank gets its ring as it enters `init_process_group`, so there, one with none has not entered.
        seen = set(ranks) if group.is_start_up else recorded
        collectives = {rank: channel for rank, channel in channels if channel.kind == "collective"}
        if any((channel.completed or 0) < channel.entered for channel in collectives.values()):
            waits += _collective_waits(group, collectives, seen)
        if len(collectives) < len(channels):
            waits += _transfer_waits([(r, c) for r, c in channels if c.kind != "collective"], recorded)
    return [wait for wait in waits if not wait.channel.closed and ranks[wait.rank].state != "exited"]


def _collective_waits(group: Group, channels: Mapping[int, Channel], recorded: set[int]) -> Iterator[Wait]:
    members = group.ranks()
    counts = {rank: channels[rank].entered if rank in channels else 0 for rank in members if rank in recorded}
    unseen = frozenset(members) - recorded
    by_all = min(counts.values(), default=0)
    absent: dict[int, frozenset[int]] = {}
    for rank, channel in channels.items():
        seq = _oldest_open(channel, by_all)
        if seq is not None:
            if seq not in absent:
                absent[seq] = frozenset(member for member, count in counts.items() if count < seq)
            yield Wait(rank, channel, seq, absent[seq], unseen)


def is_fresh(channel: Channel) -> bool:
    return channel.completed_age_s is not None and channel.completed_age_s < _FRESH_S


def _oldest_open(channel: Channel, entered_by_all: int) -> int | None:
    completed = channel.completed or 0
    if completed >= channel.entered:
        return None
    fresh = is_fresh(channel)
    ahead = channel.entered > entered_by_all
    # On a device, collectives run in order, far behind the CPU: what is stuck is the oldest, whoever
    # has queued fewest. Gloo's finish in any order, and there a missing peer is the better evidence.
    if fresh and not (ahead and channel.group.backend == "gloo"):
        return completed + 1
    # A stale counter says nothing, but a collective cannot complete before all have entered it.
    return max(completed, entered_by_all) + 1 if ahead else None


def _transfer_waits(channels: list[tuple[int, Channel]], recorded: set[int]) -> Iterator[Wait]:
    counts = {(rank, channel.kind, channel.peer): channel.entered for rank, channel in channels}
    unreceived: Counter[int | None] = Counter()
    for rank, channel in channels:
        if channel.kind == "send":
            unreceived[channel.peer] += channel.entered
        else:
            unreceived[rank] -= channel.entered
    for rank, channel in channels:
        peer = channel.peer
        if peer is None:
            if unreceived[rank] < 0:
                yield Wait(rank, channel, channel.entered)
        elif peer in recorded:
            matched = counts.get((peer, "recv" if channel.kind == "send" else "send", rank), 0)
            taken_from_any = channel.kind == "send" and (peer, "recv", None) in counts
            if taken_from_any and unreceived[peer] <= 0:
                continue
            if channel.entered > matched:
                yield Wait(rank, channel, channel.entered if taken_from_any else matched + 1, frozenset({peer}))
