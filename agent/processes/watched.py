"""A process whose death matters, and what must be learned of it while it lives."""

import contextlib
import fcntl
import os
import stat
import struct
import time
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from flightrec.agent.processes import memory
from flightrec.agent.processes.rank_table import pid_of
from flightrec.evidence.masking import mask
from flightrec.evidence.records import Process
from flightrec.runtime import ancestors_of, stat_fields

_OUTPUT_BYTES = 8192
_OUTPUT_LINES = 20
_LONGEST_LINE = 300
_RECENT_S = 10.0

# PIDFD_GET_INFO and PIDFD_INFO_EXIT, from Linux 6.15.
_GET_INFO, _INFO_EXIT, _INFO = 0xC040FF0B, 8, struct.Struct("=Q52xi")


@dataclass
class _Sample:
    at: float
    resident: int
    oom_kills: int | None


@dataclass
class Watched:
    process: Process
    ancestors: list[int]
    told_to_end: bool = False
    is_task: bool = False  # Its parent is the scheduler.
    reported: bool = False  # It has had its fault, and its exit is only the end of that.
    status: int | None = None  # As waitpid gives it.
    died_at: float | None = None
    pidfd: int | None = None
    _stderr: bytes = b""
    _cgroups: str = ""
    _samples: deque[_Sample] = field(default_factory=lambda: deque(maxlen=120))

    @classmethod
    def of(cls, process: Process, parent: int | None = None) -> "Watched":
        pid = process.id.pid
        watched = cls(process, ancestors_of(pid) or ([parent, *ancestors_of(parent)] if parent else []))
        if watched.alive():
            with contextlib.suppress(OSError, AttributeError):  # Before Linux 5.3, deaths are polled for.
                watched.pidfd = os.pidfd_open(pid)
            watched.sample()
        return watched

    def alive(self) -> bool:
        return pid_of(self.process.id).alive()

    def sample(self, oom_kills: Callable[[str], int | None] = memory.oom_kills) -> None:
        proc = f"/proc/{self.process.id.pid}"
        with contextlib.suppress(OSError):
            with open(f"{proc}/statm", "rb", 0) as statm, open(f"{proc}/cgroup", "rb", 0) as cgroups:
                pages, membership = int(statm.read(256).split()[1]), os.fsdecode(cgroups.read(1 << 14))
            resident = pages * os.sysconf("SC_PAGESIZE")
            if resident:
                self._cgroups = membership
                self._samples.append(_Sample(time.monotonic(), resident, oom_kills(membership)))
                self._stderr = os.readlink(os.fsencode(f"{proc}/fd/2"))

    def find_status(self) -> None:
        """From the kernel, where it still knows. Otherwise only the parent can say."""
        if self.status is None:
            with contextlib.suppress(OSError, IndexError):
                fields = stat_fields(self.process.id.pid)
                if fields[0] == b"Z" and int(fields[19]) == self.process.id.started:
                    self.status = int(fields[49])
        if self.status is None and self.pidfd is not None:
            with contextlib.suppress(OSError):
                known, status = _INFO.unpack(fcntl.ioctl(self.pidfd, _GET_INFO, _INFO.pack(_INFO_EXIT, 0)))
                self.status = status if known & _INFO_EXIT else None

    def close(self) -> None:
        if self.pidfd is not None:
            os.close(self.pidfd)
            self.pidfd = None

    def memory_trend(self, at: float) -> tuple[tuple[float, int], ...]:
        samples = list(self._samples)
        return tuple((round(at - s.at, 1), s.resident) for s in samples[:-1][:: len(samples) // 8 + 1] + samples[-1:])

    def out_of_memory(self, at: float) -> str:
        """What the kernel's log or the cgroup says. A SIGKILL by itself says nothing."""
        if line := memory.kernel_oom_line(self.process.id.pid):
            return f'the kernel log says "{line}"'
        recent = [s.oom_kills for s in self._samples if at - s.at < _RECENT_S and s.oom_kills is not None]
        now = memory.oom_kills(self._cgroups)
        if recent and now is not None and now > recent[0]:
            return f"its cgroup's count of out-of-memory kills rose from {recent[0]} to {now}"
        return ""

    def last_output(self, secrets: Collection[str]) -> tuple[str, ...]:
        """What went to a pipe or a terminal cannot be read again."""
        try:
            if not self._stderr.startswith(b"/") or not stat.S_ISREG(os.stat(self._stderr).st_mode):
                return ()
            with open(self._stderr, "rb") as file:
                start = file.seek(max(0, file.seek(0, os.SEEK_END) - _OUTPUT_BYTES))
                text = file.read(_OUTPUT_BYTES).decode(errors="replace")
        except OSError:
            return ()
        lines = mask(text, secrets).splitlines()[1 if start else 0 :]
        lines = [line[:_LONGEST_LINE] for line in lines if line.strip() and not line.startswith("flightrec: ")]
        return tuple(lines[-_OUTPUT_LINES:])
