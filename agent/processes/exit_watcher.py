"""The processes that are watched for their deaths, and whom any process of the job answers to."""

import functools
import select
import socket
import time
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from flightrec.agent.faults.inbox import Hello
from flightrec.agent.processes import memory
from flightrec.agent.processes.procfs import is_python
from flightrec.agent.processes.rank_table import pid_of
from flightrec.agent.processes.watched import Watched
from flightrec.evidence.records import Process, ProcessId
from flightrec.runtime import Pid, Role, Runtime, ancestors_of

_SAMPLE_S = 1.5
_STATUS_S = 0.3  # For a launcher to reap a rank and say how it ended. torchrun looks every 0.1 s.


class ExitWatcher:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._members: set[Pid] = set()
        self._deaths = select.epoll()
        self._watched: dict[int, Watched] = {}
        self._finished: set[tuple[int, int]] = set()
        self._sampled_at = time.monotonic()
        self.has_ranks = False  # Ever, on any node. Until then the job may be one plain process.
        self.newcomers = 0
        self.attempt = 0
        self.wrappers: set[int] = set()
        self.roots: set[int] = set()  # Their commands.
        self.tasks: set[int] = set()  # What a scheduler has started with no wrapper.

    def fileno(self) -> int:
        return self._deaths.fileno()

    def get(self, pid: int) -> Watched | None:
        return self._watched.get(pid)

    def ranks(self) -> list[Watched]:
        return [watched for watched in self._watched.values() if watched.process.rank is not None]

    def is_bystander(self, watched: Watched) -> bool:
        """Whether a process with no rank runs beside a job that has formed, and is not its launcher."""
        living = [rank for rank in self.ranks() if rank.died_at is None]
        if not living or any(watched.process.id.pid in rank.ancestors for rank in living):
            return False
        # While the ranks are still joining, it may be one whose number is not known yet.
        return all(_has_joined(rank.process) for rank in living)

    def watch(self, process: Process, parent: int | None = None) -> Watched:
        watched = self._watched.get(process.id.pid)
        if watched is None or watched.process.id.started != process.id.started:
            watched = self._watched[process.id.pid] = Watched.of(replace(process, rank=None), parent)
            if watched.pidfd is not None:
                self._deaths.register(watched.pidfd, select.EPOLLIN | select.EPOLLONESHOT)
        if process.rank is not None:
            self.newcomers += watched.process.rank is None
            self.has_ranks, self.attempt = True, process.id.attempt
            watched.process = process
            for above in filter(None, map(self._watched.get, watched.ancestors)):
                if above.process.presumed:  # It was a launcher after all.
                    above.process = replace(above.process, rank=None, world_size=None, presumed=False)
        return watched

    def enrol(self) -> None:
        """Takes in the members that have come since the last time."""
        roles: dict[Role, set[int]] = {"wrapper": self.wrappers, "root": self.roots, "task": self.tasks}
        for role, pids in roles.items() if set(self._runtime.members(*roles)) - self._members else ():
            for member in set(self._runtime.members(role)) - self._members:
                self._members.add(member)
                pids.add(member.pid)
                if role != "wrapper":
                    self.watch(_process(member.pid, member.started)).is_task = role == "task"

    def follow(self, recorded: Iterable[Process]) -> None:
        """Takes in the ranks that have rings, and keeps the memory trend."""
        recorded = list(recorded)
        for process in recorded:
            if (process.id.pid, process.id.started) not in self._finished:
                self.watch(replace(process, notes=()))
        self._finished &= {(process.id.pid, process.id.started) for process in recorded}
        if time.monotonic() - self._sampled_at >= _SAMPLE_S:
            self._sampled_at = time.monotonic()
            oom_kills = functools.cache(memory.oom_kills)  # A node's ranks mostly share a cgroup.
            for watched in self._watched.values():
                watched.sample(oom_kills)

    def greet(self, pid: int, hello: Hello) -> None:
        """RANK is inherited: by a launcher from the scheduler, and by a rank's children from it."""
        above = (self._watched.get(ancestor) for ancestor in (hello.parent, *ancestors_of(hello.parent)))
        ranks = [watched.process for watched in above if watched and watched.process.rank is not None]
        same = (p.rank == hello.rank and (not p.presumed or p.world_size == hello.world_size) for p in ranks)
        known = self._watched.get(pid)
        helper = is_python(hello.parent) and hello.parent not in self.wrappers  # A task is the first Python in it.
        if any(same) or (hello.presumed and (ranks or helper or (known and known.process.ring))):
            return
        process = replace(_process(pid, hello.started, hello.attempt), presumed=bool(hello.presumed))
        self.watch(replace(process, rank=hello.rank, world_size=hello.world_size), hello.parent)

    def identify(self, pid: int, parent: int, started: int | None = None) -> tuple[Watched, Watched | None]:
        """The process, watched from now on, and the one that answers for it: itself, an ancestor, or none."""
        watched = self._watched.get(pid) or self.watch(_process(pid, started or _started(pid)), parent)
        line = [watched, *filter(None, map(self._watched.get, watched.ancestors))]
        owner = next((each for each in line if each.process.rank is not None), None)
        if owner is None and not self.has_ranks:
            top = next((pid for pid in reversed(self._within_job(watched.ancestors)) if is_python(pid)), None)
            owner = watched if top is None else self.identify(top, 0)[0]
        return watched, owner

    def dead(self, *, hurry: bool) -> Iterator[Watched]:
        """Each process once, in the order of their deaths, as soon as its status is known or will not be."""
        now = time.monotonic()
        first = [descriptor for descriptor, _ in self._deaths.poll(0)]
        for watched in sorted(self._watched.values(), key=lambda w: first.index(w.pidfd) if w.pidfd in first else 0):
            suspect = hurry or watched.pidfd is None or watched.pidfd in first
            if watched.died_at is None and suspect and not watched.alive():
                watched.died_at = time.monotonic()
        for watched in sorted((w for w in self._watched.values() if w.died_at), key=lambda w: w.died_at or 0):
            watched.find_status()
            if (
                watched.status is None
                and not hurry
                and not watched.is_task
                and now - (watched.died_at or 0) < _STATUS_S
            ):
                return
            watched.close()
            del self._watched[watched.process.id.pid]
            self._finished.add((watched.process.id.pid, watched.process.id.started))
            yield watched
            if watched.process.id.pid in self.tasks:  # A long script may start thousands.
                self.tasks.remove(watched.process.id.pid)
                self._members.discard(pid_of(watched.process.id))
                self._runtime.forget(pid_of(watched.process.id))

    def _within_job(self, ancestors: list[int]) -> list[int]:
        ends = (at + (pid in self.tasks) for at, pid in enumerate(ancestors) if pid in self.wrappers | self.tasks)
        return ancestors[: next(ends, 0)]


def _has_joined(process: Process) -> bool:
    if process.ring is None:
        return process.still_s is not None
    return any(not channel.group.is_start_up for channel in process.ring.channels)


def _process(pid: int, started: int, attempt: int = 0) -> Process:
    return Process(ProcessId(attempt, socket.gethostname(), pid, started), "running")


def _started(pid: int) -> int:
    try:
        return Pid.of(pid).started
    except OSError:
        return 0
