"""Finds ranks that have yet to join, by their places among their launcher's children.

A place is the index that `mp.spawn` gave a process, or the RANK that it set for itself. The hooks mark it. The
siblings that have joined show which rank each place stands for.
"""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from msgspec.structs import replace

from flightrec.agent.processes.describing import describe_process
from flightrec.evidence.records import Process
from flightrec.hooks import names
from flightrec.runtime import Pid, Runtime, ancestors_of


class _Numbering(NamedTuple):
    """How the places of one launcher's children become ranks."""

    first_rank: int
    world_size: int
    attempt: int


def find_ranks_by_place(runtime: Runtime, known: Collection[Process]) -> list[Process]:
    """Returns the ranks that are not yet `known`, and whose siblings have joined."""
    known_by_pid = {rank.id.pid: rank for rank in known}
    taken = {rank.rank for rank in known if rank.state != "exited"}

    found = []
    for places in _read_places_by_parent(runtime).values():
        numbering = _find_numbering(places, known_by_pid)
        if numbering is None:
            continue
        for pid, place in places.items():
            rank = numbering.first_rank + place
            is_free = 0 <= rank < numbering.world_size and rank not in taken
            if pid in known_by_pid or not is_free:
                continue
            process = describe_process(pid, numbering.attempt)
            if process is not None:
                taken.add(rank)
                # It is only presumed, since the launcher may start a helper after its ranks.
                found.append(replace(process, rank=rank, world_size=numbering.world_size, presumed=True))
    return found


def _read_places_by_parent(runtime: Runtime) -> dict[int, dict[int, int]]:
    """Returns the place of each living process, by its parent's pid and then by its own."""
    by_parent: defaultdict[int, dict[int, int]] = defaultdict(dict)
    for name in runtime.names():
        if not name.endswith(names.PLACE):
            continue
        try:
            process = Pid.of_file(name)
            place = int((runtime.path / name).read_bytes())
        except (OSError, ValueError, TypeError):  # It is still being written, or has just been removed.
            continue
        ancestors = ancestors_of(process.pid)
        if process.is_alive() and ancestors:
            by_parent[ancestors[0]][process.pid] = place
    return by_parent


def _find_numbering(places: dict[int, int], known_by_pid: dict[int, Process]) -> _Numbering | None:
    """Returns the numbering that all siblings with rings follow, or None if there are none or they differ."""
    numberings = set()
    for pid, place in places.items():
        sibling = known_by_pid.get(pid)
        if sibling is None or sibling.ring is None or sibling.rank is None or sibling.world_size is None:
            continue
        numberings.add(_Numbering(sibling.rank - place, sibling.world_size, sibling.id.attempt))
    return numberings.pop() if len(numberings) == 1 else None
