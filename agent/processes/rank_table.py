"""Who is in the job on this node: its ranks, recorded or not, and their children."""

import contextlib
import operator
import os
import time
from collections.abc import Container, Iterable
from pathlib import Path

import psutil
from msgspec.structs import replace

from flightrec.agent.processes import claims, procfs
from flightrec.agent.processes.ring import DAMAGE, RingReader
from flightrec.evidence.records import Process, ProcessId
from flightrec.hooks import layout
from flightrec.hooks import names as names_module
from flightrec.runtime import Pid, Runtime, ancestors_of

_LEFT_BEHIND = (names_module.DEAD_THREADS, names_module.TRACER_NAMED)
_CLEAR_EVERY_S = 10.0
_MOVES = operator.itemgetter(layout.H_CALLS, layout.H_COMPLETIONS, layout.H_MARKS, layout.H_PHASE_NS, layout.H_EXITING)


def pid_of(process: ProcessId) -> Pid:
    return Pid(process.pid, process.started)


class RankTable:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._seen: set[str] = set()
        self._cleared_at = 0.0
        self._all_lived = False  # At the last look.
        # Replaced, never changed in place: a capture reads it from another thread.
        self._readers: tuple[RingReader, ...] = ()
        self._ancestors: dict[ProcessId, list[int]] = {}

    def refresh(self, *, keep_dead: bool, attempt: int) -> None:
        """Takes in new rings. The dead are kept as evidence until a later launch shows them to be history."""
        readers = list(self._readers)
        names = self._runtime.names()
        if time.monotonic() - self._cleared_at > _CLEAR_EVERY_S:
            self._cleared_at = time.monotonic()
            self._clear_away(name for name in names if name.endswith(_LEFT_BEHIND))
        for name in sorted({name for name in names if name.endswith(names_module.RING)} - self._seen):
            self._seen.add(name)
            with contextlib.suppress(*DAMAGE):
                readers.append(RingReader(self._runtime.path / name))
        keep_dead = keep_dead or (self._all_lived and len(readers) == len(self._readers))
        for reader in [] if keep_dead else [reader for reader in readers if _is_history(reader, readers, attempt)]:
            readers.remove(reader)
            reader.path.unlink(missing_ok=True)
            reader.path.with_suffix(names_module.RAISING).unlink(missing_ok=True)
            self._seen.discard(reader.path.name)
        self._ancestors = {r.id: self._ancestors.get(r.id) or ancestors_of(r.id.pid) for r in readers}
        self._readers = tuple(readers)

    def link_lost_rings(self, names: Container[str]) -> None:
        """A ring whose file was removed lives on in its rank. An agent that takes this one's place finds it there."""
        for reader in self._readers:
            if reader.path.name in names:
                continue
            with contextlib.suppress(OSError):
                for descriptor in Path(f"/proc/{reader.id.pid}/fd").iterdir():
                    if reader.is_open_as(descriptor):
                        reader.path.symlink_to(descriptor)
                        break

    def recorded_ranks(self, *, history: bool = False, as_of_s: float | None = None) -> list[Process]:
        now_ns = time.monotonic_ns() if as_of_s is None else round(as_of_s * 1e9)
        found = [process for reader in self._readers if (process := _read(reader, history, now_ns)) is not None]
        self._all_lived = sum(process.state != "exited" for process in found) == len(self._readers)
        # One that has only loaded a library, and whose descendants have made groups, is their launcher.
        launchers = {pid for process in found if process.ring for pid in self._ancestors.get(process.id, ())}
        found = [p for p in found if p.ring or p.notes or p.id.pid not in launchers]
        return [process for process in found if not self._has_a_world_of_its_own(process, found)]

    def position(self) -> object:
        """Changes whenever a rank moves, and costs far less than `recorded_ranks`."""
        with contextlib.suppress(*DAMAGE):
            return [_MOVES(reader.header()) for reader in self._readers]
        return None

    def ask_for_exact_completion(self, frozen: Container[ProcessId] = ()) -> bool:
        """True once every rank that can answer has."""
        answered = True
        for reader in (reader for reader in self._readers if reader.id not in frozen):
            with contextlib.suppress(*DAMAGE):
                answered &= reader.ask_for_exact_completion() or pid_of(reader.id).state() in "TtZX"
        return answered

    def everyone(self, *, alone: bool = False) -> list[Process]:
        """The ranks and their descendants, without histories. The launcher is left out, and so alone."""
        ranks = self.recorded_ranks()
        ranks += self._unrecorded_ranks(ranks)
        if not ranks and alone:
            root = next((root.pid for root in self._runtime.members("root") if root.alive()), None)
            return claims.lone_process(self.tree(), root)
        rank_pids = {rank.id.pid for rank in ranks}
        return ranks + [child for rank in ranks for child in claims.children(rank, rank_pids)]

    def count_unrecorded(self) -> int:
        """Ranks that are in a group and have no ring: the hooks did not reach them."""
        return sum(rank.distributed for rank in self._unrecorded_ranks(self.recorded_ranks()))

    def tree(self) -> list[psutil.Process]:
        """Every process of the job, orphans too: the wrappers adopt them."""
        daemons = [pid for name in ("agent", "collector") if (pid := self._runtime.daemon(name)) is not None]
        ours = {pid.pid for pid in daemons} | {child.pid for pid in daemons for child in pid.descendants()}
        found = [process for wrapper in self._runtime.members("wrapper") for process in wrapper.descendants()]
        for pid in (*self._runtime.members("root", "task"), *(pid_of(reader.id) for reader in self._readers)):
            with contextlib.suppress(psutil.Error):
                if pid.alive() and (process := psutil.Process(pid.pid)) not in found:
                    found += [process, *pid.descendants()]
        return [process for process in dict.fromkeys(found) if process.pid not in ours]

    def _clear_away(self, names: Iterable[str]) -> None:
        """The files of processes that have ended. A long job may start any number of helpers."""
        for name in names:
            with contextlib.suppress(OSError, ValueError, TypeError):
                if not Pid.of_file(name).alive():
                    (self._runtime.path / name).unlink()

    def _unrecorded_ranks(self, recorded: list[Process]) -> list[Process]:
        if any(rank.replica for rank in recorded):  # Every replica's variables claim the same numbers.
            return []
        return [
            replace(rank, notes=("it has recorded nothing",), distributed=claims.is_distributed(rank.id.pid))
            for rank in claims.claimants(_without_other_agents(self.tree()), recorded)
        ]

    def _has_a_world_of_its_own(self, process: Process, ranks: list[Process]) -> bool:
        """A rank's child that makes its own groups (a checkpoint writer, a server) is still no rank."""
        ancestors = self._ancestors.get(process.id, [])
        return any(
            parent.id.pid in ancestors and (parent.rank == process.rank or parent.world_size != process.world_size)
            for parent in ranks
        )


def _without_other_agents(tree: list[psutil.Process]) -> list[psutil.Process]:
    """A container in which the hooks have run has an agent of its own, which answers for what is in it."""
    places = {process: procfs.namespaces(process.pid) for process in tree}
    ours = procfs.namespaces(os.getpid())
    taken = {place for process, place in places.items() if place != ours and _is_an_agent(process)}
    return [process for process, place in places.items() if place not in taken]


def _is_an_agent(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.cmdline()[1:4] == ["-m", "flightrec", "agent"]
    return False


def _is_history(reader: RingReader, readers: list[RingReader], attempt: int) -> bool:
    if pid_of(reader.id).alive():
        return False
    if reader.id.attempt < attempt:
        return True
    with contextlib.suppress(*DAMAGE):
        dead = reader.placed(Process(reader.id, "exited"))
        for later in (other for other in readers if other.id.started > reader.id.started and pid_of(other.id).alive()):
            other = later.placed(Process(later.id, "running"))
            another_world = later.id.attempt != reader.id.attempt or other.world_size not in (dead.world_size, None)
            if other.rank == dead.rank or (another_world and not dead.replica):
                return True
    return False


def _read(reader: RingReader, history: bool, now_ns: int) -> Process | None:
    process = Process(reader.id, procfs.run_state(pid_of(reader.id)))
    try:
        process, off = reader.placed(process), reader.header()[layout.H_OFF]
        ring = reader.read(history=history, now_ns=now_ns)
    except DAMAGE as error:
        return replace(process, notes=(f"its ring cannot be read: {error}",)) if process.rank is not None else None
    if process.rank is None:
        return None
    return replace(process, ring=ring, notes=("an error in the hooks turned its recording off",) if off else ())
