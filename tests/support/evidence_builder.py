"""Made-up captures, for the analysis and the reports."""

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

IN_ALL_REDUCE = Frame("all_reduce", "/env/site-packages/torch/distributed/distributed_c10d.py", 3000)


def group(members, name="0", backend="gloo"):
    runs = tuple((rank, rank + 1, 1) for rank in members)
    return Group(name, backend, 0, runs, "default_pg" if name == "0" else "")


def counter(group, entered, completed=None, age_s=0.1):
    return Channel(
        group, "collective", entered, completed=completed, completed_age_s=None if completed is None else age_s
    )


def at(line, *inner):
    return (*inner, Frame("main", "/job/train.py", line))


def rank(number, *channels, size=4, frames=None, state="sleeping", op="all_reduce", attempt=0, pid=None, native=()):
    """A rank. Unless told where it is, one with anything open is inside all_reduce."""
    pid = pid or 100 + number
    if frames is None:
        frames = at(10, IN_ALL_REDUCE) if any((c.completed or 0) < c.entered for c in channels) else at(20)
    calls = tuple(
        Call(
            index, seq, channel.kind if channel.kind != "collective" else op if seq == channel.entered else "all_reduce"
        )
        for index, channel in enumerate(channels)
        for seq in range(max(1, channel.entered - 20), channel.entered + 1)
    )
    stacks = (Stacks("py-spy", (ThreadStack(pid, frames=frames),)),) * 3 if frames else ()
    if native:
        merged = (*(Frame(name, native=True) for name in native), *frames)
        stacks += (Stacks("pystack", (ThreadStack(pid, frames=merged),), native=True),)
    return Process(
        ProcessId(attempt, "node", pid, 1),
        state,
        rank=number,
        world_size=size,
        ring=Ring(channels, calls=calls) if channels else None,
        stacks=stacks,
    )


def laggard_among(size, culprit=2):
    """Every rank but one waits in #12."""
    everyone = Group("0", "gloo", 0, ((0, size, 1),), "default_pg")
    waiter = rank(0, counter(everyone, 12, 11), size=size, native=("pthread_cond_wait",))
    late = rank(culprit, counter(everyone, 11, 11), size=size, frames=at(20, Frame("load", "/job/data.py", 7)))
    return capture(*(late if n == culprit else replace(waiter, rank=n, id=_id_of(n, waiter)) for n in range(size)))


def _id_of(number, model):
    return replace(model.id, host=f"node{number // 8}", started=number + 2)


def capture(*processes, stalled_s=5.0):
    return Capture("timeout", "2026-01-01T00:00:00+00:00", stalled_s, tuple(processes))
