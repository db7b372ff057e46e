"""Ranks that have no ring, known by what their launcher put in their environment."""

import socket
from collections.abc import Collection, Iterable, Iterator

import psutil
from msgspec.structs import replace

from flightrec.agent.processes import procfs
from flightrec.evidence.records import Process, ProcessId
from flightrec.hooks import identity
from flightrec.runtime import Pid, ancestors_of

_BACKEND_THREADS = ("pt_gloo", "gloo_", "pt_nccl")


def claimants(tree: Iterable[psutil.Process], recorded: Collection[Process] = ()) -> list[Process]:
    claims = {claim.id.pid: claim for claim in filter(None, map(_from_environment, tree))}
    above = {pid: ancestors_of(pid) for pid in (*claims, *(process.id.pid for process in recorded))}
    claims.update({process.id.pid: process for process in recorded})
    launchers = {
        pid
        for below in claims.values()
        for pid in above[below.id.pid]
        if pid in claims and claims[pid].presumed and (below.ring or _place(below) != _place(claims[pid]))
    }
    taken = {(process.rank, process.id.attempt) for process in recorded}
    recorded_pids = {process.id.pid for process in recorded}
    by_rank: dict[int | None, Process] = {}
    # Oldest first, so that a rank's own process comes before the children that inherit its variables.
    for claim in sorted(claims.values(), key=lambda p: (not procfs.is_python(p.id.pid), p.id.started, p.id.pid)):
        inherited = claim.presumed and bool({claim.id.pid, *above[claim.id.pid]} & (launchers | recorded_pids))
        if not inherited and claim.id.pid not in recorded_pids and (claim.rank, claim.id.attempt) not in taken:
            by_rank.setdefault(claim.rank, claim)
    return list(by_rank.values())


def is_distributed(pid: int) -> bool:
    return any(name.startswith(_BACKEND_THREADS) for name in procfs.thread_names(pid))


def children(rank: Process, rank_pids: Collection[int]) -> Iterator[Process]:
    descendants = Pid(rank.id.pid, rank.id.started).descendants()
    # Some launchers make rank 0 the parent of the others.
    elsewhere = {p.pid for d in descendants if d.pid in rank_pids for p in (d, *_descendants(d))}
    for descendant in descendants:
        if descendant.pid not in elsewhere and (child := describe(descendant.pid, rank.id.attempt)):
            yield replace(child, child_of=rank.id)


def lone_process(tree: Iterable[psutil.Process], root: int | None) -> list[Process]:
    """A job of one process is rank 0. That is its first Python, unless that is a launcher yet to start any."""
    pythons = (process.pid for process in tree if procfs.is_python(process.pid))
    first = min(pythons, key=lambda pid: len(ancestors_of(pid)), default=None)
    found = describe(first or root or 0, attempt=0)
    if found is not None and first is not None and procfs.name(first) != "pt_elastic":
        found = replace(found, rank=0, world_size=1)
    return [] if found is None else [found, *children(found, ())]


def describe(pid: int, attempt: int) -> Process | None:
    try:
        found = Pid.of(pid)
    except OSError:
        return None
    return Process(ProcessId(attempt, socket.gethostname(), pid, found.started), procfs.run_state(found))


def _place(process: Process) -> tuple[int | None, int | None]:
    return process.rank, process.world_size


def _descendants(process: psutil.Process) -> list[psutil.Process]:
    try:
        return process.children(recursive=True)
    except psutil.Error:
        return []


def _from_environment(process: psutil.Process) -> Process | None:
    """No other variable is kept: the environment holds secrets."""
    try:
        environment = process.environ()
        claim = identity.claim(environment, process.cmdline())
    except (psutil.Error, OSError):
        return None
    if claim is None or (claim[2] and not procfs.is_python(process.pid)):
        return None
    found = describe(process.pid, identity.attempt(environment))
    return found and replace(found, rank=claim[0], world_size=claim[1], presumed=claim[2])
