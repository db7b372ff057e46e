"""Builds made-up captures, for the tests of the analysis and the reports."""

from msgspec.structs import replace

from flightrec.evidence.records import (
    Call,
    Capture,
    Channel,
    Frame,
    Group,
    Process,
    ProcessId,
    Ring,
    Stacks,
    ThreadStack,
)
from flightrec.progress import has_open_calls

IN_ALL_REDUCE = Frame("all_reduce", "/env/site-packages/torch/distributed/distributed_c10d.py", 3000)

_EARLIER_CALLS = 20
_SAMPLES = 3
_RANKS_ON_A_NODE = 8


def group(members, name="0", backend="gloo"):
    """Returns a group. As in torch, the one named "0" is the default group."""
    return Group(
        name=name,
        backend=backend,
        generation=0,
        members=tuple((member, member + 1, 1) for member in members),
        description="default_pg" if name == "0" else "",
    )


def counter(group, entered, completed=None, age_s=0.1):
    """Returns a rank's channel for the collectives of a group."""
    if completed is None:
        return Channel(group, "collective", entered)
    return Channel(group, "collective", entered, completed=completed, completed_age_s=age_s)


def at(line, *inner):
    """Returns a stack on that line of train.py, under any inner frames."""
    return (*inner, Frame("main", "/job/train.py", line))


def rank(number, *channels, size=4, frames=None, state="sleeping", op="all_reduce", attempt=0, pid=None, native=()):
    """Returns a rank's process. Unless told where it is, one with anything open is inside all_reduce.

    `op` is its last collective in each group. `native` names the functions under its Python frames.
    """
    pid = pid or 100 + number
    if frames is None:
        is_waiting = any(map(has_open_calls, channels))
        frames = at(10, IN_ALL_REDUCE) if is_waiting else at(20)
    return Process(
        id=ProcessId(attempt=attempt, host="node", pid=pid, started=1),
        state=state,
        rank=number,
        world_size=size,
        ring=_ring(channels, op),
        stacks=_python_samples(pid, frames) + _native_samples(pid, frames, native),
    )


def capture(*processes, stalled_s=5.0):
    """Returns a capture that the watchdog took."""
    return Capture(
        trigger="timeout",
        time="2026-01-01T00:00:00+00:00",
        stalled_s=stalled_s,
        processes=processes,
    )


def laggard_among(size, culprit=2):
    """Returns a capture in which every rank but one waits in #12. The waiters share their history and stacks."""
    world = Group("0", "gloo", 0, ((0, size, 1),), "default_pg")
    waiter = rank(0, counter(world, 12, 11), size=size, native=("pthread_cond_wait",))
    loading = at(20, Frame("load", "/job/data.py", 7))

    processes = []
    for number in range(size):
        if number == culprit:
            processes.append(rank(culprit, counter(world, 11, 11), size=size, frames=loading))
        else:
            process_id = replace(waiter.id, host=f"node{number // _RANKS_ON_A_NODE}", started=number + 2)
            processes.append(replace(waiter, rank=number, id=process_id))
    return capture(*processes)


def _ring(channels, last_op):
    if not channels:
        return None
    calls = []
    for index, channel in enumerate(channels):
        first = max(1, channel.entered - _EARLIER_CALLS)
        for seq in range(first, channel.entered + 1):
            calls.append(Call(index, seq, _op_of(channel, seq, last_op)))
    return Ring(channels, calls=tuple(calls))


def _op_of(channel, seq, last_op):
    if channel.kind != "collective":
        return channel.kind
    if seq == channel.entered:
        return last_op
    return "all_reduce"


def _python_samples(pid, frames):
    if not frames:
        return ()
    sample = Stacks("py-spy", (ThreadStack(pid, frames=frames),))
    return (sample,) * _SAMPLES


def _native_samples(pid, frames, functions):
    if not functions:
        return ()
    native_frames = [Frame(function, native=True) for function in functions]
    thread = ThreadStack(pid, frames=(*native_frames, *frames))
    return (Stacks("pystack", (thread,), native=True),)
