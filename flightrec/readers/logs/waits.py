"""Works out which call each rank was waiting in, and gives that as rings. A rank that no line is about gets none."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from flightrec.evidence.records import Call, Channel, Group, Operands, Quote, Ring
from flightrec.readers.calls import group_of
from flightrec.readers.limits import MOST_RANKS
from flightrec.readers.logs.events import DEFAULT_GROUP, Absence, Counters, Event, StuckWatchdog, Timeout
from flightrec.readers.logs.rank_resolver import RankResolver
from flightrec.readers.logs.timeout_groups import TimeoutGroup, Waiter, group_size_of, sort_into_groups

_UNKNOWN_OP = "collective"


class _Position(NamedTuple):
    """How far one rank has got in one group."""

    channel: Channel
    call: Call | None = None


@dataclass
class Waits:
    world_size: int
    positions: defaultdict[int, dict[Group, _Position]] = field(default_factory=lambda: defaultdict(dict))  # By rank.
    waiters: set[int] = field(default_factory=set)
    quotes: list[Quote] = field(default_factory=list)
    doubt: str = ""  # Why a rank's silence means nothing here.
    waited_s: float = 0.0

    def include_ranks(self, ranks: Iterable[int]) -> None:
        """Widens the world so that it has these ranks."""
        self.world_size = max(self.world_size, max(ranks, default=-1) + 1)

    def add_position(self, rank: int, group: Group, *, entered: int, completed: int, call: Call | None = None) -> None:
        """Notes how far a rank has got. The first word on a rank in a group stands."""
        channel = Channel(group, "collective", entered, completed=completed, completed_age_s=0.0)
        self.positions[rank].setdefault(group, _Position(channel, call))
        if entered > completed:
            self.waiters.add(rank)

    def rings(self) -> Iterator[tuple[int, Ring]]:
        """Yields each rank with its ring."""
        self._level_unknown_positions()
        for rank, positions in self.positions.items():
            channels = []
            calls = []
            for index, (channel, call) in enumerate(positions.values()):
                channels.append(channel)
                if call is not None:
                    calls.append(Call(index, call.seq, call.op, torch_seq=call.seq, operands=call.operands))
            yield rank, Ring(tuple(channels), calls=tuple(calls))

    def _level_unknown_positions(self) -> None:
        """Puts a rank level with the rest in each group that it says nothing of, so that it is not blamed there."""
        furthest: dict[Group, int] = {}
        for positions in self.positions.values():
            for group, position in positions.items():
                furthest[group] = max(furthest.get(group, 0), position.channel.entered)
        for group, count in furthest.items():
            level = _Position(Channel(group, "collective", count, completed=count))
            for rank in self.positions.keys() & set(group.ranks()):
                self.positions[rank].setdefault(group, level)


def find_waits(events: list[Event], resolver: RankResolver) -> Waits:
    """Returns who waited in what. The events are in the order of their lines."""
    timeouts = _without_unsigned_repeats([event for event in events if isinstance(event, Timeout)])
    absences = [event for event in events if isinstance(event, Absence)]
    counters = {resolver.rank_of(event.who) or 0: event for event in events if isinstance(event, Counters)}
    waiters = _identify_waiters(timeouts, resolver)

    waits = Waits(resolver.world_size)
    waits.include_ranks(waiter.rank for waiter in waiters)
    waits.include_ranks(counters)
    waits.include_ranks(_ranks_in_desync_reports(absences))
    groups = list(sort_into_groups(waiters, waits.world_size))
    waits.include_ranks(group.members[-1] for group in groups if group.members)
    default = group_of(DEFAULT_GROUP, "nccl", range(waits.world_size), "default_pg")

    waits.waited_s = min((timeout.waited_s for timeout in timeouts if timeout.waited_s), default=0.0)
    waits.waiters.update(waiter.rank for waiter in waiters)
    for group in groups:
        record = default if group.is_default else group_of(group.name, "nccl", group.members)
        _add_timeouts(waits, record, group.waiters)
    if _are_ranks_ambiguous(timeouts, resolver, waits.world_size):
        waits.doubt = "the log numbers ranks within their groups, and does not say which group is which"
        _forget_what_was_called(waits)
    if not timeouts:
        _add_stuck_watchdogs(waits, events, resolver)

    default_seq = _first_seq_in_default_group(groups)
    _add_counters(waits, default, counters, has_timeouts=default_seq is not None)
    for group in groups:
        if group.is_default:
            _add_hidden_repeats(waits, default, group.waiters)
    for absence in absences:
        if absence.op:
            _add_barrier(waits, absence)
        elif default_seq is not None or not timeouts:
            # A desync report numbers ranks within their group, so it can be used only for the default one.
            _add_desync_report(waits, absence, default, default_seq or absence.seq)
    return waits


def _without_unsigned_repeats(timeouts: list[Timeout]) -> list[Timeout]:
    """Drops the copy of a timeout that the C++ runtime prints, without the rank's prefix, as it aborts."""
    signed = {(timeout.rank_in_group, timeout.seq) for timeout in timeouts if timeout.who.rank is not None}
    kept = []
    for timeout in timeouts:
        is_repeat = timeout.who.rank is None and (timeout.rank_in_group, timeout.seq) in signed
        if not is_repeat:
            kept.append(timeout)
    return kept


def _identify_waiters(timeouts: list[Timeout], resolver: RankResolver) -> list[Waiter]:
    waiters = []
    for timeout in timeouts:
        if timeout.rank_in_group >= MOST_RANKS:
            continue
        rank = resolver.rank_of(timeout.who)
        # Before torch 2.2 a line has only the rank within its group, which is mostly the default one.
        if rank is None:
            rank = timeout.rank_in_group
        waiters.append(Waiter(rank, timeout))
    return waiters


def _ranks_in_desync_reports(absences: list[Absence]) -> list[int]:
    ranks: set[int] = set()
    for absence in absences:
        if not absence.op:
            ranks |= absence.absent | absence.present
    return [rank for rank in ranks if rank < MOST_RANKS]


def _first_seq_in_default_group(groups: list[TimeoutGroup]) -> int | None:
    numbers: list[int] = []
    for group in groups:
        if group.is_default:
            numbers += [waiter.timeout.seq for waiter in group.waiters if waiter.timeout.seq]
    return min(numbers, default=None)


def _add_timeouts(waits: Waits, group: Group, waiters: list[Waiter]) -> None:
    # Where a rank's lines do not describe its call, it is taken to be the same as a peer's.
    described = {timeout.seq: timeout for _, timeout in waiters if timeout.op}
    for rank, timeout in sorted(waiters, key=lambda waiter: waiter.timeout.seq or 0):
        seq = timeout.seq or 1
        description = timeout if timeout.op else described.get(timeout.seq)
        waits.add_position(
            rank,
            group,
            entered=max(seq, timeout.enqueued),
            completed=seq - 1,
            call=_make_call(seq, description),
        )
        waits.quotes.append(timeout.line.quote(rank))


def _make_call(seq: int, description: Timeout | None) -> Call:
    if description is None:
        return Call(0, seq, _UNKNOWN_OP)
    if description.sizes is None:
        return Call(0, seq, description.op)
    input_size, output_size = description.sizes
    operands = Operands(
        dtype="elements",
        inputs=1,
        outputs=1,
        input_shapes=((input_size,),),
        output_shapes=((output_size,),),
    )
    return Call(0, seq, description.op, operands=operands)


def _are_ranks_ambiguous(timeouts: list[Timeout], resolver: RankResolver, world_size: int) -> bool:
    """Returns whether a rank within a group was taken for a global one, though that group is not the default."""
    for timeout in timeouts:
        if resolver.rank_of(timeout.who) is not None:
            continue
        is_several_ranks = len(timeout.durations) > 1
        has_another_name = timeout.group not in (None, DEFAULT_GROUP)
        has_another_size = group_size_of(timeout) not in (None, world_size)
        if is_several_ranks or has_another_name or has_another_size:
            return True
    return False


def _forget_what_was_called(waits: Waits) -> None:
    """Keeps the calls of different groups from looking like a mismatch within one."""
    for positions in waits.positions.values():
        for group, (channel, call) in positions.items():
            if call is not None:
                positions[group] = _Position(channel, Call(call.channel, call.seq, _UNKNOWN_OP))


def _add_stuck_watchdogs(waits: Waits, events: list[Event], resolver: RankResolver) -> None:
    for event in events:
        if not isinstance(event, StuckWatchdog):
            continue
        rank = resolver.rank_of(event.who)
        if rank is not None:
            waits.waiters.add(rank)
        waits.quotes.append(event.line.quote(rank))
        waits.doubt = "a watchdog gets stuck on a rank that waits, and also on one whose device hangs"


def _add_counters(waits: Waits, default: Group, counters: dict[int, Counters], *, has_timeouts: bool) -> None:
    for rank, counts in counters.items():
        # A rank with nothing open is of interest only if others have timed out in this group.
        if has_timeouts or counts.enqueued > counts.completed:
            completed = min(counts.completed, counts.enqueued)
            waits.add_position(rank, default, entered=counts.enqueued, completed=completed)
            waits.quotes.append(counts.line.quote(rank))


def _add_hidden_repeats(waits: Waits, default: Group, waiters: list[Waiter]) -> None:
    """Gives the timeouts that Ray has hidden to the silent ranks, if there are enough for all of them."""
    silent = set(range(waits.world_size)) - waits.positions.keys()
    hidden = sum(waiter.timeout.line.hidden_repeats for waiter in waiters)
    numbers = {waiter.timeout.seq for waiter in waiters}
    if len(silent) > hidden or len(numbers) != 1:
        return
    for rank in silent:
        waits.positions[rank][default] = waits.positions[waiters[0].rank][default]
    waits.waiters |= silent


class _Attendance(NamedTuple):
    size: int
    present: set[int]
    absent: set[int]


def _add_barrier(waits: Waits, absence: Absence) -> None:
    attendance = _take_attendance(waits, absence)
    members = range(attendance.size)
    if absence.group == DEFAULT_GROUP:
        group = group_of(absence.group, "gloo", members, "default_pg")
    else:
        group = group_of(absence.group, "jax", members)
    _add_attendance(waits, attendance, group, absence.seq, Call(0, absence.seq, absence.op))
    waits.quotes.append(absence.line.quote(min(attendance.absent, default=None)))


def _add_desync_report(waits: Waits, absence: Absence, default: Group, seq: int) -> None:
    attendance = _take_attendance(waits, absence)
    _add_attendance(waits, attendance, default, seq, call=None)
    waits.quotes.append(absence.line.quote(min(attendance.absent, default=None)))


def _take_attendance(waits: Waits, absence: Absence) -> _Attendance:
    """Returns who came and who is to be counted as absent, and notes any reason to doubt that."""
    absent = {rank for rank in absence.absent if rank < MOST_RANKS}
    size = max(absence.size or waits.world_size, max(absent, default=-1) + 1)
    size = min(size, MOST_RANKS)
    waits.world_size = max(waits.world_size, size)

    arrived = absence.arrived
    lists_all_the_absent = arrived is not None and arrived + len(absent) == size
    if lists_all_the_absent:
        present = set(range(size)) - absent
    else:
        present = {rank for rank in absence.present if rank < size} - absent

    if arrived is not None and 2 * arrived < size:
        waits.doubt = "most tasks were absent, so those that came may have come too early"
        return _Attendance(size, present, absent=set())
    if absence.op and len(present) + len(absent) < size:
        waits.doubt = "the error may not list every rank that was absent"
    return _Attendance(size, present, absent)


def _add_attendance(waits: Waits, attendance: _Attendance, group: Group, seq: int, call: Call | None) -> None:
    for rank in attendance.present:
        waits.add_position(rank, group, entered=seq, completed=seq - 1, call=call)
    for rank in attendance.absent:
        waits.add_position(rank, group, entered=seq - 1, completed=seq - 1)
