"""The calls that ranks were waiting in, as rings. A rank that the log says nothing of gets none."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from flightrec.evidence.records import Call, Channel, Group, Operands, Quote, Ring
from flightrec.readers.calls import group_of
from flightrec.readers.limits import MOST_RANKS
from flightrec.readers.logs.census import Census
from flightrec.readers.logs.facts import Absence, Counters, Event, StuckWatchdog, Timeout

_ONE_TO_ONE = ("send", "recv", "recvanysource", "coalesced")

_Ranked = list[tuple[int, Timeout]]


@dataclass
class Waits:
    size: int
    channels: defaultdict[int, dict[Group, tuple[Channel, Call | None]]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    waiters: set[int] = field(default_factory=set)
    quotes: list[Quote] = field(default_factory=list)
    doubt: str = ""  # Why silence means nothing here.
    waited_s: float = 0.0

    def rings(self) -> Iterator[tuple[int, Ring]]:
        """A rank's count in a group that it says nothing of is not known, so there it is level with the rest."""
        latest: dict[Group, int] = {}
        for own in self.channels.values():
            for group, (channel, _) in own.items():
                latest[group] = max(latest.get(group, 0), channel.entered)
        for group, count in latest.items():
            for rank in self.channels.keys() & set(group.ranks()):
                self.channels[rank].setdefault(group, (Channel(group, "collective", count, None, count), None))
        for rank, own in self.channels.items():
            calls = (
                Call(i, c.seq, c.op, torch_seq=c.seq, operands=c.operands) for i, (_, c) in enumerate(own.values()) if c
            )
            yield rank, Ring(tuple(channel for channel, _ in own.values()), calls=tuple(calls))

    def put(self, rank: int, group: Group, entered: int, completed: int, call: Call | None = None) -> None:
        self.channels[rank].setdefault(group, (Channel(group, "collective", entered, None, completed, 0.0), call))
        self.waiters |= {rank} if entered > completed else set()


def waits_in(events: list[Event], census: Census) -> Waits:
    timeouts = [event for event in events if isinstance(event, Timeout)]
    signed = {(t.in_group, t.seq) for t in timeouts if t.who.rank is not None}  # The C++ runtime repeats them unsigned.
    timeouts = [t for t in timeouts if t.who.rank is not None or (t.in_group, t.seq) not in signed]
    counters = {census.rank_of(e.who) or 0: e for e in events if isinstance(e, Counters)}
    # Before torch 2.2 a line has only the rank within its group, which is mostly the default one.
    ranked = [
        (t.in_group if (rank := census.rank_of(t.who)) is None else rank, t)
        for t in timeouts
        if t.in_group < MOST_RANKS
    ]
    waits = Waits(max([census.size, *(rank + 1 for rank, _ in ranked), *(rank + 1 for rank in counters)]))
    named = (r for e in events if isinstance(e, Absence) and not e.op for r in e.absent | e.present if r < MOST_RANKS)
    waits.size = max([waits.size, *(rank + 1 for rank in named)])
    waits.waited_s = min((timeout.waited_s for timeout in timeouts if timeout.waited_s), default=0.0)
    groups = list(_groups(ranked, waits.size))
    waits.size = max([waits.size, *(rank + 1 for _, members, _ in groups for rank in members[-1:])])
    default = group_of("0", "nccl", range(waits.size), "default_pg")
    for name, members, own in groups:
        _add_timeouts(waits, default if name == "0" else group_of(name, "nccl", members), own)
    guessed = [t for t in timeouts if census.rank_of(t.who) is None]
    if any(
        len(t.durations) > 1 or t.group not in (None, "0") or _size_of(t) not in (None, waits.size) for t in guessed
    ):
        waits.doubt = "the log numbers ranks within their groups, and does not say which group is which"
        waits.channels = defaultdict(
            dict, {r: {g: (c, _bare(call)) for g, (c, call) in own.items()} for r, own in waits.channels.items()}
        )
    waits.waiters |= {rank for rank, _ in ranked}
    if not timeouts and (stuck := [(census.rank_of(e.who), e) for e in events if isinstance(e, StuckWatchdog)]):
        waits.waiters |= {rank for rank, _ in stuck if rank is not None}
        waits.quotes += (event.line.quote(rank) for rank, event in stuck)
        waits.doubt = "a watchdog gets stuck on a rank that waits, and also on one whose device hangs"
    in_default = [t.seq for name, _, own in groups for _, t in own if name == "0" and t.seq]
    for rank, count in counters.items():
        if in_default or count.enqueued > count.completed:
            waits.put(rank, default, count.enqueued, min(count.completed, count.enqueued))
            waits.quotes.append(count.line.quote(rank))
    for name, _, own in groups:
        _unfold(waits, default, own) if name == "0" else None
    for absence in (event for event in events if isinstance(event, Absence)):
        if absence.op or in_default or not timeouts:  # A desync report numbers ranks within the group.
            _add_absence(waits, absence, default, in_default)
    return waits


def _unfold(waits: Waits, default: Group, own: _Ranked) -> None:
    """Where Ray has hidden just as many timeouts as there are ranks that said nothing, those are theirs."""
    silent = set(range(waits.size)) - waits.channels.keys()
    if 0 < len(silent) <= sum(timeout.line.folded for _, timeout in own) and len({t.seq for _, t in own}) == 1:
        for rank in silent:
            waits.channels[rank][default] = waits.channels[own[0][0]][default]
        waits.waiters |= silent


def _bare(call: Call | None) -> Call | None:
    return call and Call(call.channel, call.seq, "collective")


def _add_timeouts(waits: Waits, group: Group, own: _Ranked) -> None:
    models = {timeout.seq: timeout for _, timeout in own if timeout.op}
    for rank, timeout in sorted(own, key=lambda each: each[1].seq or 0):
        seq, known = timeout.seq or 1, timeout if timeout.op else models.get(timeout.seq)
        sizes = known.sizes if known else None
        operands = Operands("elements", 1, 1, ((sizes[0],),), ((sizes[1],),)) if sizes else Operands()
        call = Call(0, seq, known.op if known else "collective", operands=operands)
        waits.put(rank, group, max(seq, timeout.enqueued), seq - 1, call)
        waits.quotes.append(timeout.line.quote(rank))


def _add_absence(waits: Waits, absence: Absence, default: Group, in_default: list[int]) -> None:
    absent = {rank for rank in absence.absent if rank < MOST_RANKS}
    size = min(max([absence.size or waits.size, *(rank + 1 for rank in absent)]), MOST_RANKS)
    waits.size, present = max(waits.size, size), {rank for rank in absence.present if rank < size} - absent
    if absence.arrived is not None and absence.arrived + len(absent) == size:
        present = set(range(size)) - absent
    if absence.arrived is not None and 2 * absence.arrived < size:
        absent, waits.doubt = set(), "most tasks were absent, so those that came may have come too early"
    elif absence.op and len(present) + len(absent) < size:
        waits.doubt = "the error may not list every rank that was absent"
    backend, description = ("gloo", "default_pg") if absence.name == "0" else ("jax", "")
    group = group_of(absence.name, backend, range(size), description) if absence.op else default
    seq = min(in_default, default=absence.seq) if not absence.op else absence.seq
    for rank in present:
        waits.put(rank, group, seq, seq - 1, Call(0, seq, absence.op) if absence.op else None)
    for rank in absent:
        waits.put(rank, group, seq - 1, seq - 1)
    waits.quotes.append(absence.line.quote(min(absent, default=None)))


def _groups(ranked: _Ranked, world_size: int) -> Iterator[tuple[str, list[int], _Ranked]]:
    """Each group's name, its members as far as they follow from the log, and its timeouts."""
    numbered = [(rank, t) for rank, t in ranked if t.seq is not None or t.op]
    names = {(t.seq, rank - t.in_group): t.group for rank, t in numbered if t.group}
    by_name: defaultdict[str | None, _Ranked] = defaultdict(list)
    for rank, timeout in numbered:
        by_name[timeout.group or names.get((timeout.seq, rank - timeout.in_group))].append((rank, timeout))
    for name, own in by_name.items():
        # Without a GUID, several groups may have come under one name.
        apart: defaultdict[int, _Ranked] = defaultdict(list)
        for rank, timeout in own:
            apart[0 if _stride(own, named=name is not None) else rank - timeout.in_group].append((rank, timeout))
        for offset, part in apart.items():
            sizes = Counter(filter(None, (_size_of(timeout) for _, timeout in part)))
            size = sizes.most_common(1)[0][0] if sizes else 0
            plain = all(rank == timeout.in_group for rank, timeout in part)
            transfers = any(timeout.op in _ONE_TO_ONE for _, timeout in part)
            if (
                plain
                and not transfers
                and (name == "0" or ((name is None and size in (0, world_size)) or size > world_size))
            ):
                yield "0", list(range(max(size, 1))), part
            elif transfers:  # Each rank counts its own, and the log does not name the peer.
                yield from ((f"{name or 'unnamed'} transfers", [each[0]], [each]) for each in part)
            else:
                label = f"{name or 'unnamed'}{f' at {offset}' if len(apart) > 1 else ''}"
                yield label, _members(part, size, named=name is not None), part


def _stride(own: _Ranked, *, named: bool) -> int | None:
    """The step between the members' global ranks, if they fit one."""
    pairs = sorted({(timeout.in_group, rank) for rank, timeout in own})
    (low, first), (high, last) = pairs[0], pairs[-1]
    stride = (last - first) // (high - low) if high > low else 0
    fits = stride > 0 and all(rank == first + (at - low) * stride for at, rank in pairs) and first >= low * stride
    return stride if fits and (stride == 1 or named or len(pairs) > 2) else None


def _members(own: _Ranked, size: int, *, named: bool) -> list[int]:
    rank, timeout = own[0]
    size, stride = max([size, *(t.in_group + 1 for _, t in own)]), _stride(own, named=named)
    if stride is None or rank + size * stride > MOST_RANKS:
        return sorted({rank for rank, _ in own})
    return [rank + (at - timeout.in_group) * stride for at in range(size)]


def _size_of(timeout: Timeout) -> int | None:
    """An all-gather's output is its input times the size of the group."""
    if timeout.sizes is None or timeout.op not in ("all_gather", "reduce_scatter") or not min(timeout.sizes):
        return None
    ratio = max(timeout.sizes) / min(timeout.sizes)
    return int(ratio) if ratio == math.floor(ratio) and 1 < ratio <= MOST_RANKS else None
