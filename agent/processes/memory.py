"""The job's memory limit: what is left of it for the tracers, and whether it has killed anything."""

import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

_MOUNTS = Path("/sys/fs/cgroup")
# For each version of cgroups, its names for the limit, the use, the reclaimable cache and the kills.
_V1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file", "memory.oom_control")
_V2 = ("memory.max", "memory.current", "inactive_file", "memory.events")
_RECENT_S = 60.0


def free_bytes(membership: Path = Path("/proc/self/cgroup"), mounts: Path = _MOUNTS) -> int:
    free = [psutil.virtual_memory().available]
    try:
        levels = list(_levels(membership.read_text(), mounts))
    except OSError:
        levels = []
    for folder, (limit, used, cache, _) in levels:  # Any ancestor's limit binds.
        try:
            reclaimable = _table(folder / "memory.stat")[cache]
            free.append(int((folder / limit).read_text()) - int((folder / used).read_text()) + reclaimable)
        except (OSError, ValueError, KeyError):  # No such level here, or no limit on it.
            continue
    return min(free)


def oom_kills(membership: str, mounts: Path = _MOUNTS) -> int | None:
    """The count of the nearest cgroup that keeps one."""
    for folder, (*_, events) in _levels(membership, mounts):
        try:
            return _table(folder / events)["oom_kill"]
        except (OSError, ValueError, KeyError):
            continue
    return None


def kernel_oom_line(pid: int) -> str:
    """The kernel's recent word that it killed this pid, where its log may be read."""
    try:
        log = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return ""
    try:
        return find_oom_line(iter(lambda: os.read(log, 8192), b""), pid, time.monotonic())
    except OSError:  # The end of the log.
        return ""
    finally:
        os.close(log)


def find_oom_line(records: Iterator[bytes], pid: int, now: float) -> str:
    pattern = re.compile(rb"\d+,\d+,(\d+),[^;]*;(.*[Oo]ut of memory.*Killed process %d \([^)]*\))" % pid)
    for match in filter(None, map(pattern.match, records)):
        if now - int(match[1]) / 1e6 < _RECENT_S:  # Pids are reused.
            return match[2].decode(errors="replace")
    return ""


def _levels(membership: str, mounts: Path) -> Iterator[tuple[Path, tuple[str, str, str, str]]]:
    """A process's memory cgroup and those above it. A container sees its own at the top."""
    for _, controllers, own in (line.split(":", 2) for line in membership.splitlines()):
        if not controllers or "memory" in controllers.split(","):
            for level in (Path(own), *Path(own).parents):
                yield mounts / ("memory" if controllers else "") / level.relative_to("/"), _V1 if controllers else _V2


def _table(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value in map(str.split, path.read_text().splitlines())}
