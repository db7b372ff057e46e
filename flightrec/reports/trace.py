"""The collectives as a Chrome trace: a process for each rank, and in it a track for each channel.

The format's keys are short. "ph" is an event's type: "M" names a process or a track, and "X" is a slice of time that
starts at "ts" and lasts for "dur", both in microseconds.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from flightrec.evidence.frames import format_place, site_of
from flightrec.evidence.records import Call, Capture, Channel, Group, Ring

_Event = dict[str, object]

_MICROSECONDS_PER_SECOND = 1e6
# Where times are not known, each call is given this long, one after another.
_UNTIMED_CALL_S = 0.001
# A track's id must be unique in the whole trace. A ring has at most this many channels.
_TRACKS_PER_PROCESS = 4096


class _RecordedRank(NamedTuple):
    number: int
    host: str
    ring: Ring

    @property
    def trace_pid(self) -> int:
        # Perfetto keeps 0 for the idle task.
        return self.number + 1


class _JobTimes(NamedTuple):
    """What a rank's slices need to know of all ranks. The trace runs from the oldest call to the capture."""

    length_s: float
    entry_ages_s: dict[tuple[Group, int], list[float]]  # How long ago each member entered each collective.


def trace(capture: Capture) -> bytes:
    """Returns the trace as JSON."""
    ranks = []
    for process in capture.processes:
        if process.rank is not None and process.ring is not None:
            ranks.append(_RecordedRank(process.rank, process.id.host, process.ring))

    times = _job_times(ranks)
    events: list[_Event] = []
    for rank in ranks:
        events.extend(_rank_events(rank, times))

    if any(rank.ring.ages_s for rank in ranks):
        about = "A call lasts until the last member entered it."
    else:
        about = "There are no times: calls are in order."
    content = {"traceEvents": events, "displayTimeUnit": "ms", "otherData": {"about": about}}
    return msgspec.json.encode(content)


def _job_times(ranks: list[_RecordedRank]) -> _JobTimes:
    timed_rings = [rank.ring for rank in ranks if rank.ring.ages_s]
    oldest_ages_s = [max(ring.ages_s) for ring in timed_rings]

    entry_ages_s: defaultdict[tuple[Group, int], list[float]] = defaultdict(list)
    for ring in timed_rings:
        for call, age_s in zip(ring.calls, ring.ages_s, strict=False):
            channel = ring.channels[call.channel]
            if channel.kind == "collective":
                entry_ages_s[channel.group, call.seq].append(age_s)
    return _JobTimes(max(oldest_ages_s, default=0.0), entry_ages_s)


def _rank_events(rank: _RecordedRank, times: _JobTimes) -> Iterator[_Event]:
    pid = rank.trace_pid
    name = f"rank {rank.number} {rank.host}".strip()
    yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
    yield {"ph": "M", "name": "process_sort_index", "pid": pid, "args": {"sort_index": pid}}

    # A track holds the positions of its calls in the ring.
    tracks: defaultdict[int, list[int]] = defaultdict(list)
    for position, call in enumerate(rank.ring.calls):
        tracks[call.channel].append(position)

    starts_s = _start_times(rank.ring, times)
    for channel_index, positions in tracks.items():
        positions.sort(key=starts_s.__getitem__)
        track = _Track(rank, channel_index, times)
        yield track.name_event()

        track_starts_s = [starts_s[position] for position in positions]
        next_starts_s = [*track_starts_s[1:], math.inf]
        for position, next_start_s in zip(positions, next_starts_s, strict=True):
            yield track.slice_event(rank.ring.calls[position], starts_s[position], next_start_s)


def _start_times(ring: Ring, times: _JobTimes) -> list[float]:
    """Returns when each of a ring's calls starts in the trace."""
    if ring.ages_s:
        return [times.length_s - age_s for age_s in ring.ages_s]
    return [position * _UNTIMED_CALL_S for position in range(len(ring.calls))]


class _Track:
    """Makes the events of one channel of one rank."""

    def __init__(self, rank: _RecordedRank, channel_index: int, times: _JobTimes) -> None:
        self._ring = rank.ring
        self._channel: Channel = rank.ring.channels[channel_index]
        self._times = times
        self._pid = rank.trace_pid
        self._tid = rank.trace_pid * _TRACKS_PER_PROCESS + channel_index

    def name_event(self) -> _Event:
        name = self._channel.group.label
        if self._channel.kind != "collective":
            name += f": {self._channel.kind} {self._channel.peer}"
        return {"ph": "M", "name": "thread_name", "pid": self._pid, "tid": self._tid, "args": {"name": name}}

    def slice_event(self, call: Call, start_s: float, next_start_s: float) -> _Event:
        entry_ages_s = self._entry_ages(call, start_s)
        is_open = self._is_open(call, members_entered=len(entry_ages_s))
        if not self._ring.ages_s:
            end_s = start_s + _UNTIMED_CALL_S
        elif is_open:
            end_s = self._times.length_s
        else:
            end_s = self._times.length_s - min(entry_ages_s)

        # Slices on one track must not overlap.
        end_us = int(min(end_s, next_start_s) * _MICROSECONDS_PER_SECOND)
        start_us = int(start_s * _MICROSECONDS_PER_SECOND)
        site = site_of(self._ring.stack_of(call))
        return {
            "ph": "X",
            "name": call.op,
            "pid": self._pid,
            "tid": self._tid,
            "ts": start_us,
            "dur": max(0, end_us - start_us),
            "args": {
                "seq": call.seq,
                "open": is_open,
                "site": format_place(site) if site else None,
                "shapes": call.operands.input_shapes,
            },
        }

    def _entry_ages(self, call: Call, start_s: float) -> list[float]:
        """Returns how long ago each member entered the call. Of a send or a receive, only this end is looked at."""
        if self._channel.kind == "collective":
            return self._times.entry_ages_s.get((self._channel.group, call.seq), [])
        return [self._times.length_s - start_s]

    def _is_open(self, call: Call, members_entered: int) -> bool:
        """Returns whether this is the rank's last collective in the group, and still waits for a member."""
        channel = self._channel
        if channel.kind != "collective" or call.seq != channel.entered:
            return False
        if channel.completed is not None and call.seq <= channel.completed:
            return False
        return members_entered < len(channel.group.ranks())
