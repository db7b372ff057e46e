"""The collectives as a Chrome trace: a process for each rank, and a track for each group."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec

from flightrec.evidence.frames import place, site_of
from flightrec.evidence.records import Call, Capture, Group, Process, Ring

Event = dict[str, object]

_US = 1e6
_TURN_S = 0.001  # Between calls whose times are not known.


def trace(capture: Capture) -> bytes:
    ranks = [(process, process.ring) for process in capture.processes if process.ring and process.rank is not None]
    timed = any(ring.ages_s for _, ring in ranks)
    ages: defaultdict[tuple[Group, int], list[float]] = defaultdict(list)
    for _, ring in ranks:
        for call, age_s in zip(ring.calls, ring.ages_s, strict=False):
            if ring.channels[call.channel].kind == "collective":
                ages[ring.channels[call.channel].group, call.seq].append(age_s)
    start_s = max((max(ring.ages_s) for _, ring in ranks if ring.ages_s), default=0.0)
    events = [event for process, ring in ranks for event in _events(process, ring, ages, start_s)]
    about = "A call lasts until the last member entered it." if timed else "There are no times: calls are in order."
    return msgspec.json.encode({"traceEvents": events, "displayTimeUnit": "ms", "otherData": {"about": about}})


def _events(
    process: Process, ring: Ring, ages: dict[tuple[Group, int], list[float]], start_s: float
) -> Iterator[Event]:
    pid = (process.rank or 0) + 1  # Perfetto keeps 0 for the idle task.
    yield {
        "ph": "M",
        "name": "process_name",
        "pid": pid,
        "args": {"name": f"rank {process.rank} {process.id.host}".strip()},
    }
    yield {"ph": "M", "name": "process_sort_index", "pid": pid, "args": {"sort_index": pid}}
    tracks: defaultdict[int, list[tuple[float, Call]]] = defaultdict(list)
    for turn, call in enumerate(ring.calls):
        tracks[call.channel].append((start_s - ring.ages_s[turn] if ring.ages_s else turn * _TURN_S, call))
    for index, calls in tracks.items():
        channel, tid = ring.channels[index], (pid << 12) + index
        name = channel.group.label + ("" if channel.kind == "collective" else f": {channel.kind} {channel.peer}")
        yield {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": name}}
        calls.sort(key=lambda each: each[0])
        for (at_s, call), (next_s, _) in zip(calls, [*calls[1:], (float("inf"), None)], strict=True):
            arrivals = ages.get((channel.group, call.seq), []) if channel.kind == "collective" else [start_s - at_s]
            known = channel.completed is not None and call.seq <= channel.completed
            is_open = (
                channel.kind == "collective"
                and not known
                and len(arrivals) < len(channel.group.ranks())
                and call.seq == channel.entered
            )
            end_s = (start_s if is_open else start_s - min(arrivals)) if ring.ages_s else at_s + _TURN_S
            site = site_of(ring.stack_of(call))
            details = {
                "seq": call.seq,
                "open": is_open,
                "site": site and place(site),
                "shapes": call.operands.input_shapes,
            }
            duration = max(0, int(min(end_s, next_s) * _US) - int(at_s * _US))  # Slices on a track must not overlap.
            yield {
                "ph": "X",
                "name": call.op,
                "pid": pid,
                "tid": tid,
                "ts": int(at_s * _US),
                "dur": duration,
                "args": details,
            }
