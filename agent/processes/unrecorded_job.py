"""Who is in a job that was not started under flightrec."""

import contextlib
from collections.abc import Container, Sequence

import psutil
from msgspec.structs import replace

from flightrec.agent.processes import claims
from flightrec.evidence.records import Process, ProcessId
from flightrec.runtime import Pid, ancestors_of


class UnrecordedJob:
    def __init__(self, roots: Sequence[Pid]) -> None:
        self._roots = roots

    def recorded_ranks(self, *, history: bool = False, as_of_s: float | None = None) -> list[Process]:
        return []

    def ask_for_exact_completion(self, frozen: Container[ProcessId] = ()) -> bool:
        return True

    def everyone(self, *, alone: bool = True) -> list[Process]:
        tree: list[psutil.Process] = []
        for root in self._roots:
            with contextlib.suppress(psutil.Error):
                tree += [psutil.Process(root.pid), *root.descendants()]
        joined = {process.pid for process in tree if claims.is_distributed(process.pid)}
        # A task that only starts the processes that join a group is their launcher.
        launchers = {ancestor for pid in joined for ancestor in ancestors_of(pid)} - joined
        ranks = [rank for rank in claims.claimants(tree) if rank.id.pid not in launchers]
        if not ranks and len(joined) > 1:  # Such as `mp.spawn`'s, which are told their ranks in arguments.
            ranks = list(filter(None, (claims.describe(pid, attempt=0) for pid in sorted(joined))))
        if not ranks:
            return claims.lone_process(tree, self._roots[0].pid)
        pids = {rank.id.pid for rank in ranks}
        ranks = [replace(rank, distributed=rank.id.pid in joined) for rank in ranks]
        return ranks + [child for rank in ranks for child in claims.children(rank, pids)]
