"""Whether a job that has no collectives to count is doing anything at all."""

import time

from flightrec.agent.processes import procfs
from flightrec.agent.processes.rank_table import RankTable

_LOOK_EVERY_S = 0.5
_IDLE_CPU_S = 0.015  # Per look. Timers and watchdog threads cost a clock tick now and then.


class Activity:
    def __init__(self, census: RankTable) -> None:
        self._census = census
        self._usage: dict[int, tuple[float, int]] = {}
        self._looked_at = 0.0
        self._count = 0

    def count(self) -> int:
        """Grows whenever a process of the job computes, reads, writes, starts or ends."""
        if time.monotonic() - self._looked_at >= _LOOK_EVERY_S:
            before, self._looked_at = self._usage, time.monotonic()
            self._usage = {p.pid: usage for p in self._census.tree() if (usage := procfs.usage(p.pid))}
            self._count += self._usage.keys() != before.keys() or any(
                cpu_s - before[pid][0] > _IDLE_CPU_S or io != before[pid][1] for pid, (cpu_s, io) in self._usage.items()
            )
        return self._count
