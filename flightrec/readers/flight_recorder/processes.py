"""Turns the summaries of a job's dumps, taken together, into ranks with rings."""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from flightrec.evidence.records import Call, Channel, Frame, Group, Process, ProcessId, Ring
from flightrec.readers.calls import group_of
from flightrec.readers.flight_recorder.gloo import find_finished_calls
from flightrec.readers.flight_recorder.history import Series
from flightrec.readers.flight_recorder.summary import DumpSummary
from flightrec.readers.flight_recorder.transfers import find_peers_in_doubt, global_rank

# One member can finish these long before another.
_OPS_WITH_A_ROOT = ("broadcast", "reduce", "scatter", "gather")


@dataclass
class _GroupState:
    """What all the dumps together say of one group."""

    group: Group
    has_transfers: bool
    latest: int = 0  # The highest number of a collective that any member has entered.
    awaited: int | None = None  # The lowest number of a collective that is open on any member.
    peers_in_doubt: dict[int, set[int]] = field(default_factory=dict)  # By rank.
    finished: dict[int, str] = field(default_factory=dict)  # By number: the ops that only seem to be open.


def build_processes(summaries: Mapping[int, DumpSummary]) -> list[Process]:
    """Returns a process for each rank that has a summary."""
    shifted: set[str] = set()
    for summary in summaries.values():
        shifted |= summary.shifted
    if shifted:
        summaries = {rank: _renumber_open_collectives(summary, shifted) for rank, summary in summaries.items()}
    job = _Job(summaries)
    return [job.build_process(rank, summaries[rank]) for rank in sorted(summaries)]


def _renumber_open_collectives(summary: DumpSummary, groups: Collection[str]) -> DumpSummary:
    """Keeps only the open collectives of groups whose numbers differ between ranks, and numbers them from 1."""
    all_series = list(summary.series)
    new_numbers: dict[int, dict[int, int]] = {}  # By channel, and then by old number.
    for channel, series in enumerate(summary.series):
        if series.peer is None and series.group in groups:
            numbers = {old: new for new, old in enumerate(series.open, start=1)}
            new_numbers[channel] = numbers
            all_series[channel] = replace(series, entered=len(numbers), open=list(numbers.values()))

    calls = []
    for call in msgspec.msgpack.decode(summary.calls, type=list[Call]):
        if call.channel not in new_numbers:
            calls.append(call)
        elif call.seq in new_numbers[call.channel]:
            calls.append(replace(call, seq=new_numbers[call.channel][call.seq]))
    return replace(summary, series=all_series, calls=msgspec.msgpack.encode(calls))


class _Job:
    def __init__(self, summaries: Mapping[int, DumpSummary]) -> None:
        # Equal ranks get the very same calls and stacks, so the analysis does its work on them once.
        self._decode_calls = functools.cache(msgspec.msgpack.Decoder(tuple[Call, ...]).decode)
        self._decode_stacks = functools.cache(msgspec.msgpack.Decoder(tuple[tuple[Frame, ...], ...]).decode)
        self._member_lists = _parse_member_lists(summaries)
        self._world_size = _find_world_size(summaries, self._member_lists)
        self._groups: dict[str, _GroupState] = {}
        self._groups_by_rank: defaultdict[int, list[_GroupState]] = defaultdict(list)

        mixed: set[str] = set()
        users: defaultdict[str, dict[int, DumpSummary]] = defaultdict(dict)
        for rank, summary in summaries.items():
            mixed |= summary.mixed
            for series in summary.series:
                users[series.group][rank] = summary
        waiting = {rank for rank, summary in summaries.items() if summary.has_open_calls}
        for name, its_users in users.items():
            self._add_group(name, its_users, waiting, has_transfers=name in mixed)
        for summary in summaries.values():
            self._note_progress(summary)

    def build_process(self, rank: int, summary: DumpSummary) -> Process:
        all_series = [self._without_finished_calls(series) for series in summary.series]
        queued = summary.in_a_batch or any(series.open for series in all_series)
        if not queued and summary.has_open_calls:
            queued = self._may_be_waiting(rank, summary)

        channels = [self._make_channel(rank, series, summary) for series in all_series]
        channels += self._make_idle_channels(rank, summary, queued=queued)
        ring = Ring(
            tuple(channels),
            calls=self._decode_calls(summary.calls),
            stacks=self._decode_stacks(summary.stacks),
        )
        # A dump names no host or pid, so the rank keeps the ids apart.
        process_id = ProcessId(attempt=0, host="", pid=0, started=rank)
        return Process(process_id, "sleeping", rank=rank, world_size=self._world_size, ring=ring, queued=queued)

    def _add_group(self, name: str, users: dict[int, DumpSummary], waiting: set[int], *, has_transfers: bool) -> None:
        example = next(iter(users.values()))
        description = example.descriptions.get(name, "")
        members = self._member_lists.get(example.members.get(name, ""))
        if not members:
            # Gloo lists no group by name, and then a group is known by the ranks that have used it.
            members = list(range(self._world_size)) if description == "default_pg" else sorted(users)

        state = _GroupState(group_of(name, example.backend, members, description), has_transfers)
        if has_transfers:
            state.peers_in_doubt = find_peers_in_doubt(state.group, users, waiting)
        if example.backend == "gloo":
            state.finished = find_finished_calls(state.group, users.values(), self._decode_calls)
        self._groups[name] = state
        for rank in members:
            self._groups_by_rank[rank].append(state)

    def _note_progress(self, summary: DumpSummary) -> None:
        for series in summary.series:
            if series.peer is not None:
                continue
            state = self._groups[series.group]
            state.latest = max(state.latest, series.entered)
            oldest = series.oldest_open
            if oldest and (state.awaited is None or oldest < state.awaited):
                state.awaited = oldest

    def _without_finished_calls(self, series: Series) -> Series:
        finished = self._groups[series.group].finished
        if series.peer is not None or not finished:
            return series
        return replace(series, open=[seq for seq in series.open if seq not in finished])

    def _may_be_waiting(self, rank: int, summary: DumpSummary) -> bool:
        """Judges a rank whose open calls all seem to have finished. It was moving, so being behind is no fault."""
        entered = {}
        for series in summary.series:
            if series.peer is not None:
                continue
            entered[series.group] = series.entered
            finished = self._groups[series.group].finished
            if any(finished[seq] in _OPS_WITH_A_ROOT for seq in series.open):
                return True
        return any(entered.get(state.group.name, 0) < state.latest for state in self._groups_by_rank[rank])

    def _make_channel(self, rank: int, series: Series, summary: DumpSummary) -> Channel:
        state = self._groups[series.group]
        if series.peer is not None:
            peer = global_rank(state.group, series.peer)
            in_doubt = series.batched and peer in state.peers_in_doubt.get(rank, ())
            entered = 0 if in_doubt else series.entered
            return Channel(state.group, "send" if series.sends else "recv", entered, peer)

        is_gloo = state.group.backend == "gloo"
        if is_gloo and not series.oldest_open:
            # Gloo also retires a call that has timed out, so nothing shows that the calls have completed.
            return Channel(state.group, "collective", series.entered)
        return Channel(
            state.group,
            "collective",
            series.entered,
            completed=series.oldest_open - 1 if series.oldest_open else series.entered,
            completed_age_s=0.0,
            timeout_s=None if is_gloo else summary.timeout_s or None,
        )

    def _make_idle_channels(self, rank: int, summary: DumpSummary, *, queued: bool) -> Iterator[Channel]:
        """Yields a channel for each group in which the rank has no entry. A dump may hold only the active ones."""
        with_entries = {series.group for series in summary.series if series.peer is None}
        for state in self._groups_by_rank[rank]:
            if state.group.name in with_entries or not state.latest:
                continue
            counters = summary.counters.get(state.group.name)
            if counters is not None and not state.has_transfers:
                entered = max(counters.enqueued, 0)
                completed = max(counters.completed, 0)
                yield Channel(state.group, "collective", entered, completed=completed, completed_age_s=0.0)
            else:
                count = _infer_count(state, summary, queued=queued)
                yield Channel(state.group, "collective", count, completed=count)


def _infer_count(state: _GroupState, summary: DumpSummary, *, queued: bool) -> int:
    """Returns how far a rank has got in a group for which it has no entry and no counter that can be used."""
    if state.awaited is not None and not queued:
        one_short = state.awaited - 1
        never_called = not summary.unlinked_counters and state.group.name not in summary.counters
        if state.has_transfers or one_short in summary.unlinked_counters or never_called:
            return one_short
    # Where nothing shows its count it is level with the rest, and so it is not blamed.
    return state.latest


def _parse_member_lists(summaries: Mapping[int, DumpSummary]) -> dict[str, list[int]]:
    """Returns the ranks in each distinct text that lists a group's members."""
    lists = {}
    for summary in summaries.values():
        for text in summary.members.values():
            if text and text not in lists:
                lists[text] = list(map(int, text.split(",")))
    return lists


def _find_world_size(summaries: Mapping[int, DumpSummary], member_lists: dict[str, list[int]]) -> int:
    highest_listed = max(map(max, member_lists.values()), default=0)
    highest_dumped = max(summaries)
    return max(highest_listed, highest_dumped) + 1
