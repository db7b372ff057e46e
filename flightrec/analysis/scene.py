"""A capture, prepared for the rules: its ranks, and the waits that really hold them."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property

from msgspec.structs import replace

from flightrec.analysis.casualty import Casualty
from flightrec.analysis.failure_origin import FailureOrigin, nature_of
from flightrec.analysis.helper_crashes import with_fatal_helper_crashes
from flightrec.analysis.memo import Memo
from flightrec.analysis.rank import Rank
from flightrec.evidence.backends import backend_of
from flightrec.evidence.records import Call, Capture, Group, Missing, Process, ProcessId
from flightrec.progress import Wait, align, channel_of, current_ranks, expected_ranks


@dataclasses.dataclass(frozen=True)
class Scene:
    capture: Capture
    ranks: dict[int, Rank]
    duplicates: set[int]
    waits: dict[int, list[Wait]]  # By rank. A rank that does not wait has no entry.
    casualties: list[Casualty]  # Each process's first fault, oldest first.
    victims: Mapping[int, FailureOrigin]  # Ranks that failed because of another, or were told to end.
    memo: Memo
    helper_crashes: list[Casualty]  # Those that no rank has failed of. They are not among the casualties.

    @classmethod
    def of(cls, capture: Capture) -> "Scene":
        capture = with_fatal_helper_crashes(capture)
        # A launcher may have begun the next attempt before the crash of this one was captured.
        serious = [fault for fault in capture.faults if not fault.minor and not fault.late]
        present = [p for p in capture.processes if not serious or p.id.attempt == serious[0].id.attempt or p.replica]
        processes, duplicates = current_ranks(present)
        every_casualty = _casualties(capture, processes)
        casualties = [casualty for casualty in every_casualty if not casualty.fault.helper]
        helper_crashes = [casualty for casualty in every_casualty if casualty.fault.helper]
        dead_helpers = {casualty.fault.id for casualty in helper_crashes}
        present = [process for process in present if process.id not in dead_helpers]
        early = [c for c in casualties if not c.fault.child and (capture.trigger == "fault" or not c.fault.late)]
        victims = {c.fault.rank: c.nature for c in early if c.nature != "own" and c.fault.rank in processes}
        for number, nature in victims.items():
            processes[number] = _before_it_failed(processes[number], nature)
        children: defaultdict[ProcessId | None, tuple[Process, ...]] = defaultdict(tuple)
        for process in present:
            children[process.child_of] += (process,) if process.child_of else ()
        memo, ranks = Memo(), {}
        for number, process in processes.items():
            rank = Rank(number, process, victims.get(number) in ("timeout", "echo"), children.get(process.id, ()), memo)
            if any(channel.closed for channel in rank.channels) and rank.is_tearing_down:
                rank = dataclasses.replace(rank, process=_reopened(process))
            ranks[number] = rank
        found: dict[int, list[Wait]] = {number: [] for number in ranks}
        for wait in () if duplicates else align({number: rank.process for number, rank in ranks.items()}):
            found[wait.rank].append(wait)
        halted = _Halted(ranks)
        waits = {n: own for n in ranks if (own := list(_holding(ranks[n], found[n], ranks, halted)))}
        return cls(capture, ranks, duplicates, waits, casualties, victims, memo, helper_crashes)

    @cached_property
    def size(self) -> int:
        return max((rank.process.world_size or 1 for rank in self.ranks.values()), default=0)

    @cached_property
    def expected(self) -> set[int]:
        return expected_ranks({number: rank.process for number, rank in self.ranks.items()})

    @property
    def unnumbered(self) -> list[Rank]:
        """Ranks whose numbers are not known, under made-up ones."""
        everyone = self.capture.processes
        found = [process for process in everyone if process.distributed and process.rank is None]
        return [Rank(n, p, False, tuple(c for c in everyone if c.child_of == p.id)) for n, p in enumerate(found)]

    @cached_property
    def missing(self) -> tuple[Missing, ...]:
        """The silent nodes that matter. Where only one is not known to have ranks, it has those that nobody has."""
        unseen = self.expected - self.ranks.keys()
        nodes = [node for node in self.capture.missing if node.ranks]
        rest = tuple(sorted(unseen - {rank for node in nodes for rank in node.ranks}))
        blank = [node for node in self.capture.missing if not node.ranks and (rest or not self.ranks)]
        return (*nodes, *([replace(blank[0], ranks=rest)] if len(blank) == 1 else blank))

    @cached_property
    def reachable(self) -> set[int]:
        return self.expected - {rank for node in self.missing for rank in node.ranks}

    def call(self, wait: Wait) -> Call | None:
        return self.ranks[wait.rank].call(wait.channel, wait.seq)

    def all_waits(self) -> Iterator[Wait]:
        return (wait for waits in self.waits.values() for wait in waits)

    def waits_in(self, group: Group) -> list[Wait]:
        """For its collectives."""
        return self._waits_by_group.get(group, [])

    @cached_property
    def _waits_by_group(self) -> dict[Group, list[Wait]]:
        found: defaultdict[Group, list[Wait]] = defaultdict(list)
        for wait in self.all_waits():
            if wait.channel.kind == "collective":
                found[wait.channel.group].append(wait)
        return found

    @cached_property
    def unrecorded(self) -> set[int]:
        starting = self.size == 1 or any(wait.channel.group.is_start_up for wait in self.all_waits())
        return self.expected - {number for number, rank in self.ranks.items() if rank.process.ring or starting}


def _casualties(capture: Capture, ranks: dict[int, Process]) -> list[Casualty]:
    if not capture.faults:
        return []
    by_id = {process.id: process for process in capture.processes}
    # Counters alone, and the dead too: a backend marks a call that failed as completed.
    ahead = {wait.rank for wait in align({n: _before_it_failed(p, "echo") for n, p in ranks.items()}) if wait.absent}
    first: dict[ProcessId, Casualty] = {}
    # An exit whose status nobody reported was most likely a clean one.
    known = (fault for fault in capture.faults if fault.signal or fault.status or fault.exceptions)
    for fault in sorted(known, key=lambda fault: (fault.late, fault.at_s)):
        process, is_ahead = by_id.get(fault.id), fault.rank in ahead and not fault.child
        first.setdefault(fault.id, Casualty(fault, nature_of(fault, process, ahead=is_ahead), process, is_ahead))
    return list(first.values())


def _reopened(process: Process) -> Process:
    """A group that is being destroyed looks dropped already, while its destructor waits for what is open."""
    ring = process.ring and replace(
        process.ring, channels=tuple(replace(c, closed=False) for c in process.ring.channels)
    )
    return replace(process, ring=ring)


def _before_it_failed(process: Process, nature: FailureOrigin) -> Process:
    """A victim as it was a moment earlier: alive, and if it gave up, still in its last call."""
    ring = process.ring
    if ring is not None and ring.calls and nature != "ended":
        last, channels = ring.calls[-1], list(ring.channels)
        channels[last.channel] = replace(channels[last.channel], closed=False)
        if (channel := channels[last.channel]).kind == "collective":
            channels[last.channel] = replace(
                channel, completed=0 if channel.group.backend == "gloo" else channel.completed, completed_age_s=None
            )
        ring = replace(ring, channels=tuple(channels))
    return replace(process, ring=ring, state="sleeping")


def _holding(rank: Rank, waits: list[Wait], ranks: dict[int, Rank], halted: "_Halted") -> Iterator[Wait]:
    collectives = [wait for wait in waits if wait.channel.kind == "collective"]
    for wait in collectives:
        inside = frozenset() if wait.absent else halted.inside(wait.channel.group, wait.seq)
        yield dataclasses.replace(wait, absent=inside - {rank.number} if rank.halted else inside) if inside else wait
    transfers = [wait for wait in waits if wait.channel.kind != "collective"]
    # An irecv may stay open for the whole run. What holds a rank is what it issued last.
    latest = _latest(rank, transfers) if transfers else []
    if latest or not collectives:
        yield from (wait for wait in latest or transfers if _blocks(rank, wait, explained=bool(collectives)))
    if not waits:
        yield from (wait for wait in _unfinished_transfer(rank) if wait.absent <= ranks.keys())


class _Halted:
    def __init__(self, ranks: dict[int, Rank]) -> None:
        self._ranks = {number: rank for number, rank in ranks.items() if rank.halted}
        self._found: dict[tuple[Group, int], frozenset[int]] = {}

    def inside(self, group: Group, seq: int) -> frozenset[int]:
        """Members that entered a collective and then could not do their part in it."""
        if self._ranks and (group, seq) not in self._found:
            channels = ((m, channel_of(self._ranks[m].process, group)) for m in group.ranks() if m in self._ranks)
            self._found[group, seq] = frozenset(m for m, c in channels if c is None or (c.completed or 0) < seq)
        return self._found.get((group, seq), frozenset())


def _latest(rank: Rank, transfers: list[Wait]) -> list[Wait]:
    """The unmatched transfers that the rank has issued since its last collective or matched transfer."""
    by_channel = {rank.channels.index(wait.channel): wait for wait in transfers}
    latest: dict[int, Wait] = {}
    batch = rank.calls[-1].batch if rank.calls else 0
    for call in reversed(rank.calls):
        wait = by_channel.get(call.channel)
        if wait is not None and call.seq >= wait.seq:
            latest[call.channel] = wait
        elif not batch or call.batch != batch:
            break
    return list(latest.values())


def _blocks(rank: Rank, wait: Wait, *, explained: bool) -> bool:
    if backend_of(wait.channel.group).runs_on_device or not rank.frames:
        return True
    call = rank.call(wait.channel, wait.channel.entered)
    callers = rank.call_stack(call)[:2] if call else ()
    if any(f.function in ("send", "recv") and f.file.endswith("distributed_c10d.py") for f in callers):
        return True
    return rank.in_c10d and not explained


def _unfinished_transfer(rank: Rank) -> Iterator[Wait]:
    """The counts match, yet the rank is still in its transfer: the peer has halted, or uses another tag."""
    if rank.calls and rank.in_c10d and not rank.halted:
        call = rank.calls[-1]
        channel = rank.channels[call.channel]
        inside = rank.gave_up or rank.frames[0].function in ("send", "recv") or ".wait(" in rank.frames[0].source
        if channel.peer is not None and inside:
            yield Wait(rank.number, channel, call.seq, frozenset({channel.peer}))
