"""Tells whether a job that has no collectives to count is doing anything at all."""

import time

from flightrec.agent.processes import procfs
from flightrec.agent.processes.rank_table import RankTable

_SAMPLE_EVERY_S = 0.5
# Timers and watchdog threads cost a clock tick now and then, so this much CPU between two samples is still idle.
_IDLE_CPU_S = 0.015


class ActivityCounter:
    def __init__(self, rank_table: RankTable) -> None:
        self._rank_table = rank_table
        self._usage_by_pid: dict[int, procfs.Usage] = {}
        self._sampled_at = 0.0
        self._count = 0

    def count(self) -> int:
        """Returns a number that grows whenever a process of the job computes, reads, writes, starts or ends."""
        now = time.monotonic()
        if now - self._sampled_at < _SAMPLE_EVERY_S:
            return self._count
        self._sampled_at = now

        before = self._usage_by_pid
        self._usage_by_pid = self._sample_usage()
        if _was_active(before, self._usage_by_pid):
            self._count += 1
        return self._count

    def _sample_usage(self) -> dict[int, procfs.Usage]:
        usage_by_pid = {}
        for process in self._rank_table.job_processes():
            usage = procfs.usage(process.pid)
            if usage is not None:
                usage_by_pid[process.pid] = usage
        return usage_by_pid


def _was_active(before: dict[int, procfs.Usage], after: dict[int, procfs.Usage]) -> bool:
    if before.keys() != after.keys():
        return True
    for pid, usage in after.items():
        has_computed = usage.cpu_s - before[pid].cpu_s > _IDLE_CPU_S
        has_done_io = usage.io_bytes != before[pid].io_bytes
        if has_computed or has_done_io:
            return True
    return False
