"""The job's memory cgroup: what its limit leaves for the stack tools, and whether it has killed anything."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

_MOUNTS = Path("/sys/fs/cgroup")
_OWN_MEMBERSHIP = Path("/proc/self/cgroup")

# Reading a cgroup raises one of these if it is not mounted here, has no limit, or does not keep that count.
_NOT_AVAILABLE = (OSError, ValueError, KeyError)


class _Version(NamedTuple):
    """Where one version of cgroups keeps each thing."""

    mount: str
    limit_file: str
    usage_file: str
    events_file: str
    reclaimable_key: str  # In memory.stat.


_V1 = _Version(
    mount="memory",
    limit_file="memory.limit_in_bytes",
    usage_file="memory.usage_in_bytes",
    events_file="memory.oom_control",
    reclaimable_key="total_inactive_file",
)
_V2 = _Version(
    mount="",
    limit_file="memory.max",
    usage_file="memory.current",
    events_file="memory.events",
    reclaimable_key="inactive_file",
)


class _Cgroup(NamedTuple):
    folder: Path
    version: _Version

    def free_bytes(self) -> int:
        statistics = self._read_counts("memory.stat")
        reclaimable = statistics[self.version.reclaimable_key]
        limit = self._read_number(self.version.limit_file)
        used = self._read_number(self.version.usage_file)
        return limit - used + reclaimable

    def count_oom_kills(self) -> int:
        events = self._read_counts(self.version.events_file)
        return events["oom_kill"]

    def _read_number(self, name: str) -> int:
        return int((self.folder / name).read_text())

    def _read_counts(self, name: str) -> dict[str, int]:
        counts = {}
        for line in (self.folder / name).read_text().splitlines():
            key, value = line.split()
            counts[key] = int(value)
        return counts


def free_bytes(membership: Path = _OWN_MEMBERSHIP, mounts: Path = _MOUNTS) -> int:
    """Returns how much more memory this process may use, by the tightest of its host's and its cgroups' limits."""
    free = psutil.virtual_memory().available
    try:
        membership_text = membership.read_text()
    except OSError:
        return free
    for cgroup in _memory_cgroups(membership_text, mounts):
        try:
            free = min(free, cgroup.free_bytes())
        except _NOT_AVAILABLE:
            continue
    return free


def count_oom_kills(membership: str, mounts: Path = _MOUNTS) -> int | None:
    """Returns the count of the nearest cgroup that keeps one. `membership` is the text of /proc/PID/cgroup."""
    for cgroup in _memory_cgroups(membership, mounts):
        try:
            return cgroup.count_oom_kills()
        except _NOT_AVAILABLE:
            continue
    return None


def _memory_cgroups(membership: str, mounts: Path) -> Iterator[_Cgroup]:
    """Yields a process's memory cgroup and then those above it. A container sees its own at the top."""
    for line in membership.splitlines():
        _, controllers, own_path = line.split(":", 2)
        if not controllers:
            version = _V2
        elif "memory" in controllers.split(","):
            version = _V1
        else:
            continue
        own = Path(own_path)
        for level in (own, *own.parents):
            yield _Cgroup(mounts / version.mount / level.relative_to("/"), version)
