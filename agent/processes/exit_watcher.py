"""Watches the job's processes on this node, and tells of their deaths in order."""

import functools
import select
import socket
import time
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from flightrec.agent.processes import memory
from flightrec.agent.processes.members import Members
from flightrec.agent.processes.rank_table import pid_of
from flightrec.agent.processes.watched import WatchedProcess
from flightrec.evidence.records import Process, ProcessId
from flightrec.runtime import Pid, Runtime

_SAMPLE_EVERY_S = 1.5
# How long a launcher is given to reap a rank and say how it ended. torchrun looks every 0.1 s.
_WAIT_FOR_STATUS_S = 0.3


def running_process(process: Pid, attempt: int = 0) -> Process:
    """Returns the record of a process of which nothing but its identity is known."""
    process_id = ProcessId(attempt, socket.gethostname(), process.pid, process.started)
    return Process(process_id, "running")


class ExitWatcher:
    def __init__(self, runtime: Runtime) -> None:
        self.members = Members(runtime)
        self.has_ranks = False  # Ever, on any node. Until then the job may be one plain process.
        self.ranks_seen = 0  # This grows when the job starts anew.
        self.attempt = 0  # That of the rank that was last seen.
        self._watched: dict[int, WatchedProcess] = {}
        self._deaths = select.epoll()
        self._finished: set[Pid] = set()  # Their deaths have been told, but their rings are still there.
        self._sampled_at = time.monotonic()

    def fileno(self) -> int:
        """Returns a descriptor that becomes readable when a watched process dies."""
        return self._deaths.fileno()

    def get(self, pid: int) -> WatchedProcess | None:
        return self._watched.get(pid)

    def watched_among(self, pids: Iterable[int]) -> list[WatchedProcess]:
        return [self._watched[pid] for pid in pids if pid in self._watched]

    def living_ranks(self) -> list[WatchedProcess]:
        return [watched for watched in self._watched.values() if watched.is_rank and watched.died_at is None]

    def is_whole_job(self, pid: int) -> bool:
        """Returns whether this is the command of a job that has no ranks."""
        return pid in self.members.roots and not self.has_ranks

    def watch(self, process: Process, parent: int | None = None) -> WatchedProcess:
        """Starts to watch the process if it is new. If it has a rank, its record is brought up to date."""
        watched = self._watched.get(process.id.pid)
        if watched is None or watched.process.id.started != process.id.started:
            watched = self._start_watching(replace(process, rank=None), parent)
        if process.rank is not None:
            self._update_rank(watched, process)
        return watched

    def watch_new_members(self) -> None:
        """Starts to watch the commands and tasks that have come since the last call."""
        for member in self.members.refresh():
            if member.role != "wrapper":
                watched = self.watch(running_process(member.process))
                watched.is_task = member.role == "task"

    def follow(self, recorded_ranks: Sequence[Process]) -> None:
        """Watches the ranks that have rings, and samples each watched process now and then."""
        recorded_pids = set()
        for rank in recorded_ranks:
            pid = pid_of(rank.id)
            recorded_pids.add(pid)
            if pid not in self._finished:
                self.watch(replace(rank, notes=()))
        self._finished &= recorded_pids

        if time.monotonic() - self._sampled_at >= _SAMPLE_EVERY_S:
            self._sample_all()

    def take_dead(self, *, hurry: bool) -> list[WatchedProcess]:
        """Returns each dead process once, in the order of the deaths, as soon as its status is known or will not be.

        With `hurry`, no status is waited for.
        """
        now = time.monotonic()
        self._note_deaths(check_all=hurry)
        dead = [watched for watched in self._watched.values() if watched.died_at is not None]
        dead.sort(key=_time_of_death)

        taken = []
        for watched in dead:
            watched.find_status()
            # Later deaths wait too, so that the order is kept.
            if not hurry and _may_yet_get_status(watched, now):
                break
            self._stop_watching(watched)
            taken.append(watched)
        return taken

    def _start_watching(self, process: Process, parent: int | None) -> WatchedProcess:
        watched = WatchedProcess(process, parent)
        self._watched[watched.pid] = watched
        if watched.pidfd is not None:
            self._deaths.register(watched.pidfd, select.EPOLLIN | select.EPOLLONESHOT)
        return watched

    def _stop_watching(self, watched: WatchedProcess) -> None:
        watched.close()
        del self._watched[watched.pid]
        pid = pid_of(watched.process.id)
        self._finished.add(pid)
        self.members.forget_if_a_task(pid)

    def _update_rank(self, watched: WatchedProcess, rank: Process) -> None:
        if not watched.is_rank:
            self.ranks_seen += 1
        self.has_ranks = True
        self.attempt = rank.id.attempt
        watched.process = rank
        # A task that was presumed to be a rank, and that has started one, is a launcher after all.
        for ancestor in self.watched_among(watched.ancestors):
            if ancestor.process.presumed:
                ancestor.process = replace(ancestor.process, rank=None, world_size=None, presumed=False)

    def _sample_all(self) -> None:
        self._sampled_at = time.monotonic()
        # The ranks of a node mostly share a cgroup, so each cgroup is read only once.
        count_oom_kills = functools.cache(memory.count_oom_kills)
        for watched in self._watched.values():
            watched.sample(count_oom_kills)

    def _note_deaths(self, *, check_all: bool) -> None:
        """Gives a time of death to each process that has just died."""
        # epoll gives the pidfds in the order in which their processes died.
        order_of_death: dict[int | None, int] = {}
        for position, (pidfd, _) in enumerate(self._deaths.poll(0)):
            order_of_death[pidfd] = position

        suspects = []
        for watched in self._watched.values():
            may_have_died = check_all or watched.pidfd is None or watched.pidfd in order_of_death
            if may_have_died and watched.died_at is None:
                suspects.append(watched)
        suspects.sort(key=lambda watched: order_of_death.get(watched.pidfd, 0))

        for watched in suspects:
            if not watched.is_alive():
                watched.died_at = time.monotonic()


def _time_of_death(watched: WatchedProcess) -> float:
    return watched.died_at or 0.0


def _may_yet_get_status(watched: WatchedProcess, now: float) -> bool:
    # A task's parent is the scheduler, which has no hooks to tell us.
    if watched.status is not None or watched.is_task:
        return False
    return now - _time_of_death(watched) < _WAIT_FOR_STATUS_S
