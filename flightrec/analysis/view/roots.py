"""Finds the roots of the waiting: the ranks that others wait for, and that wait for no other rank themselves."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from flightrec.analysis.view.job import JobView
from flightrec.analysis.view.peer_signs import is_in_store
from flightrec.analysis.view.rank import Rank
from flightrec.analysis.view.waits import wait_of
from flightrec.progress import Wait


@dataclass(frozen=True)
class Roots:
    ranks: list[Rank]
    # For each rank that is absent from any call, one wait for it.
    awaited_in: dict[int, Wait]
    # For each root that holds a file lock, the ranks that wait for that lock.
    lock_waiters: dict[int, list[Rank]]


@dataclass(frozen=True)
class Link:
    """One step on the way from a waiter to a root."""

    wait: Wait
    awaited: int


def find_roots(job: JobView) -> Roots:
    """Follows the waits across groups, transfers and file locks."""
    awaited_in = _find_awaited(job)
    awaited = [job.ranks[number] for number in sorted(awaited_in)]
    roots = [rank for rank in awaited if not wait_of(job, rank).is_for_peers]

    # A rank in the store most likely waits for a key from one of the other roots.
    outside_the_store = [rank for rank in roots if not is_in_store(rank)]
    if outside_the_store:
        roots = outside_the_store

    lock_waiters = _find_lock_waiters(job, roots)
    return Roots(_with_lock_holders(job, roots, lock_waiters), awaited_in, lock_waiters)


def longest_chain(job: JobView, roots: Collection[int]) -> list[Link]:
    """Returns the way to a root from the waiter that is furthest from any."""
    toward_root = _links_toward(job, roots)
    if not toward_root:
        return []

    # The search is breadth first, so the last rank to be reached is the furthest.
    rank = next(reversed(toward_root))
    chain = []
    while rank in toward_root:
        chain.append(toward_root[rank])
        rank = toward_root[rank].awaited
    return chain


def _find_awaited(job: JobView) -> dict[int, Wait]:
    # Waits for one call share their set of absent ranks, which is gone through only once.
    distinct = {(wait.channel.group, wait.channel.kind, wait.absent): wait for wait in job.all_waits()}
    awaited_in: dict[int, Wait] = {}
    for wait in distinct.values():
        for number in wait.absent:
            awaited_in.setdefault(number, wait)
    return awaited_in


def _find_lock_waiters(job: JobView, roots: list[Rank]) -> dict[int, list[Rank]]:
    """Returns the roots that wait for a file lock that another rank holds, by the number of that rank."""
    lock_pids = {}
    for rank in roots:
        thread = rank.thread
        if thread is not None and thread.lock_pid:
            lock_pids[rank] = thread.lock_pid
    if not lock_pids:
        return {}

    owners = {}
    for rank in job.ranks.values():
        for process in (rank.process, *rank.children):
            owners[process.id.host, process.id.pid] = rank

    lock_waiters: defaultdict[int, list[Rank]] = defaultdict(list)
    for rank, lock_pid in lock_pids.items():
        holder = owners.get((rank.process.id.host, lock_pid))
        if holder is not None and holder is not rank:
            lock_waiters[holder.number].append(rank)
    return dict(lock_waiters)


def _with_lock_holders(job: JobView, roots: list[Rank], lock_waiters: dict[int, list[Rank]]) -> list[Rank]:
    """Returns the roots, with each lock's holder in place of the ranks that wait for it."""
    numbers = {rank.number for rank in roots}
    for holder, waiters in lock_waiters.items():
        # One rank that waits for the holder, while the holder waits for it, is a cycle of two. Both are at fault.
        is_cycle_of_two = len(waiters) == 1 and holder in job.waits
        if not is_cycle_of_two:
            numbers -= {rank.number for rank in waiters}
    numbers.update(lock_waiters)
    return [job.ranks[number] for number in sorted(numbers)]


def _links_toward(job: JobView, roots: Collection[int]) -> dict[int, Link]:
    """Returns each waiter's first step toward its nearest root, nearest waiters first."""
    # Waits are indexed by their shared sets of absent ranks, or a barrier would cost the square of its size.
    waits_by_absent: defaultdict[frozenset[int], list[Wait]] = defaultdict(list)
    for wait in job.all_waits():
        waits_by_absent[wait.absent].append(wait)
    sets_containing: defaultdict[int, list[frozenset[int]]] = defaultdict(list)
    for absent in waits_by_absent:
        for number in absent:
            sets_containing[number].append(absent)

    links: dict[int, Link] = {}
    queue = sorted(roots)
    for number in queue:
        for absent in sets_containing[number]:
            for wait in waits_by_absent.pop(absent, ()):
                if wait.rank not in links and wait.rank not in roots:
                    links[wait.rank] = Link(wait, awaited=number)
                    queue.append(wait.rank)
    return links
