"""Turns simulated ranks into a capture, with as much or as little known of each device as is asked for."""

import random
from dataclasses import dataclass

from device_jobs import BUCKET
from device_simulator import BlockedCpu, Read
from evidence_builder import IN_ALL_REDUCE, at, capture, rank
from msgspec.structs import replace

from flightrec.evidence.records import Activity, Call, Channel, Frame, Operands, Ring, ThreadState

COUNTER_STATES = ("fresh", "stale", "unknown")
BLOCKED_LINE = 90
READING_LINE = 91
LAUNCHING_LINE = 92

_LINES = 20
_RANKS_ON_A_HOST = 8


@dataclass(frozen=True, kw_only=True)
class Knowledge:
    # Each is one of COUNTER_STATES. `completed` may also be "events": fresh, but DDP's buckets end only together.
    started: str = "fresh"
    completed: str = "fresh"
    native_frames: bool = True


def random_knowledge(size, seed):
    """Returns what is known of each rank. In half of the jobs it is the same for all."""
    dice = random.Random(seed)
    each = []
    for _ in range(size):
        started = dice.choice(COUNTER_STATES)
        completed = dice.choice((*COUNTER_STATES, "events"))
        each.append(Knowledge(started=started, completed=completed, native_frames=dice.random() < 0.5))
    return each if dice.random() < 0.5 else each[:1] * size


def capture_of(ranks, knowledge=None, stalled_s=10.0):
    """`knowledge` is one for all ranks, or a list with one for each."""
    if not isinstance(knowledge, list):
        knowledge = [knowledge or Knowledge()] * len(ranks)
    processes = [_process(each, known, len(ranks)) for each, known in zip(ranks, knowledge, strict=True)]
    return capture(*processes, stalled_s=stalled_s)


def _process(simulated, knowledge, size):
    step = simulated.next_step
    is_blocked = isinstance(step, BlockedCpu)
    if is_blocked:
        frames = (Frame("main", "/job/train.py", BLOCKED_LINE, source="time.sleep(pause)"),)
        function = "time_sleep"
    elif isinstance(step, Read):
        frames = (Frame("main", "/job/train.py", READING_LINE, source="loss.item()"),)
        function = "cudaStreamSynchronize"
    else:
        frames = (Frame("main", "/job/train.py", LAUNCHING_LINE, source="hidden = hidden + bias"),)
        function = "cudaLaunchKernel"

    process = rank(simulated.number, size=size, frames=frames, native=[function] if knowledge.native_frames else ())
    state = "sleeping" if is_blocked else "running"
    return replace(
        process,
        id=replace(process.id, host=f"node{simulated.number // _RANKS_ON_A_HOST}"),
        state=state,
        ring=_ring(simulated, knowledge),
        threads=(ThreadState(process.id.pid, "python", state, syscall="clock_nanosleep" if is_blocked else ""),),
        activity=Activity(span_s=1.0, cpu_s=0.0 if is_blocked else 1.0, io_bytes=0),
    )


def _ring(simulated, knowledge):
    keys = list(simulated.entered)
    calls = []
    for number, launch in enumerate(simulated.launches, start=1):
        for op, seq in launch.calls():
            is_blocking_transfer = launch.issue.blocks and op.key.kind != "collective"
            call = Call(
                channel=keys.index(op.key),
                seq=seq,
                op=op.name,
                stack=op.line + _LINES if is_blocking_transfer else op.line,
                asynchronous=not launch.issue.blocks,
                batch=number if launch.issue.is_batch else 0,
                operands=Operands(dtype="float32", inputs=1, input_shapes=((op.elements,),)),
            )
            calls.append(call)
    channels = tuple(_channel(simulated, key, knowledge) for key in keys)
    return Ring(channels, calls=tuple(calls), stacks=_STACKS)


def _channel(simulated, key, knowledge):
    started, started_age_s = _reading(simulated.started[key], knowledge.started, lag=3 + simulated.number)
    completed, completed_age_s = _reading(simulated.completed[key], knowledge.completed, lag=1 + simulated.number)
    awaited = None
    if knowledge.completed == "events":
        completed, completed_age_s = _completed_by_events(simulated, key)
        is_waiting_for_buckets = simulated.is_at_a_join and simulated.completed[key] < simulated.started[key]
        if is_waiting_for_buckets and completed_age_s is None:
            awaited = simulated.started[key]
    return Channel(
        key.group,
        key.kind,
        simulated.entered[key],
        peer=key.peer,
        started=started,
        started_age_s=started_age_s,
        completed=completed,
        completed_age_s=completed_age_s,
        awaited=awaited,
    )


def _completed_by_events(simulated, key):
    lines = [op.line for launch in simulated.launches for op in launch.issue.ops if op.key == key]
    completed = simulated.completed[key]
    while completed and lines[completed - 1] == BUCKET:
        completed -= 1
    is_exact = completed == len(lines) or lines[completed] != BUCKET
    return completed, 0.1 if is_exact else None


def _reading(count, state, lag):
    """Returns a counter and its age. A stale one is from some calls ago."""
    if state == "fresh":
        return count, 0.1
    if state == "stale":
        return max(count - lag, 0), 30.0
    return None, None


def _stacks_under(function):
    return tuple(at(line, replace(IN_ALL_REDUCE, function=function)) for line in range(_LINES))


# The second half is for the transfers that block.
_STACKS = _stacks_under("all_reduce") + _stacks_under("recv")
