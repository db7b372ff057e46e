"""What the kernel says of a process at a capture, and what the process has used while its stacks were sampled."""

from typing import NamedTuple

from msgspec.structs import replace

from flightrec.agent.processes import procfs
from flightrec.agent.processes.child_waits import ChildWaits
from flightrec.agent.processes.rank_table import pid_of
from flightrec.evidence.records import Activity, Process


class Usage(NamedTuple):
    """What a process has used since it started."""

    cpu_s_and_io_bytes: tuple[float, int] | None  # None if they cannot be read.
    sleeps_by_tid: dict[int, int]


def read_usage(pid: int) -> Usage:
    return Usage(procfs.usage(pid), procfs.count_sleeps(pid))


def with_kernel_state(process: Process, before: Usage, span_s: float, child_waits: ChildWaits) -> Process:
    """Returns the process with its state, its threads' states, and its activity in the `span_s` since `before`."""
    state = procfs.run_state(pid_of(process.id))
    if state == "exited":
        return replace(process, state=state)
    pid = process.id.pid
    after = read_usage(pid)
    threads = []
    for thread in procfs.thread_states(pid):
        woke = _count_wakes(thread.tid, before, after)
        waits_for = child_waits.awaited_by(pid, thread)
        threads.append(replace(thread, woke=woke, waits_for=waits_for))
    return replace(
        process,
        state=state,
        name=procfs.name(pid),
        threads=tuple(threads),
        activity=_activity_between(before, after, span_s),
    )


def _count_wakes(tid: int, before: Usage, after: Usage) -> int:
    if tid not in before.sleeps_by_tid or tid not in after.sleeps_by_tid:
        return 0
    return max(0, after.sleeps_by_tid[tid] - before.sleeps_by_tid[tid])


def _activity_between(before: Usage, after: Usage, span_s: float) -> Activity | None:
    if before.cpu_s_and_io_bytes is None or after.cpu_s_and_io_bytes is None:
        return None
    cpu_s_before, io_bytes_before = before.cpu_s_and_io_bytes
    cpu_s_after, io_bytes_after = after.cpu_s_and_io_bytes
    return Activity(
        span_s=round(span_s, 3),
        cpu_s=round(cpu_s_after - cpu_s_before, 3),
        io_bytes=io_bytes_after - io_bytes_before,
    )
