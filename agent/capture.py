"""A capture of this node, in tiers from the cheapest to the one that costs the job most.

1. The rings and /proc.
2. py-spy on every rank and child, several times, to tell stuck from slow.
   Where it is forbidden, a process gives its own stacks.
3. The ranks' native stacks: a snapshot, else gdb.
4. After the verdict: the children's native stacks, and gdb on the suspects.

None of that disturbs a system call. pystack stops every thread, so it is only for a process that is about to die, or
for a capture that somebody has asked for and that no snapshot can serve.
"""

import time
from collections.abc import Collection, Container, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from msgspec.structs import replace

from flightrec.agent.faults.raising import dead_threads, raising
from flightrec.agent.probes.gpus import Look
from flightrec.agent.probes.nvml import Nvml
from flightrec.agent.processes import procfs
from flightrec.agent.processes.child_waits import ChildWaits
from flightrec.agent.processes.rank_table import pid_of
from flightrec.agent.processes.secrets import secrets_of
from flightrec.agent.stacks.gdb import Gdb
from flightrec.agent.stacks.pyspy import PySpy
from flightrec.agent.stacks.pystack import PyStack
from flightrec.agent.stacks.results import StackResults
from flightrec.agent.stacks.sources import Sources
from flightrec.agent.stacks.tool import Runner, Tool
from flightrec.agent.stall import Stall
from flightrec.evidence.masking import masked
from flightrec.evidence.records import Activity, LateStacks, Process, ProcessId, Supplement
from flightrec.runtime import Runtime
from flightrec.transport import NodeCapture, NodeSupplement, TakeCapture, TakeSupplement

_SAMPLES = 3
_SAMPLES_WITHOUT_RINGS = 7
_SAMPLE_GAP_S = 0.15
_EXACT_S = 0.6


class Population(Protocol):
    """The processes of a job on this node."""

    def recorded_ranks(self, *, history: bool = False, as_of_s: float | None = None) -> list[Process]: ...

    def everyone(self, *, alone: bool) -> list[Process]: ...

    def ask_for_exact_completion(self, frozen: Container[ProcessId] = ()) -> bool: ...


@dataclass(frozen=True)
class Toolbox:
    sampler: Tool
    tracer: Tool
    debugger: Tool

    @classmethod
    def standard(cls) -> "Toolbox":
        return cls(PySpy(), PyStack(), Gdb())


@dataclass(frozen=True)
class Capturer:
    runtime: Runtime | None  # None for a job that was not started under flightrec.
    census: Population
    runner: Runner
    tools: Toolbox
    nvml: Nvml = field(default_factory=Nvml)

    def capture(self, request: TakeCapture, dying: Collection[ProcessId]) -> NodeCapture:
        """`dying` are held by their crash handlers, and their stacks are taken apart. More may join."""
        secrets = secrets_of(process.id.pid for process in self.census.recorded_ranks())
        return masked(self._capture(request, dying, secrets), secrets)

    def _capture(self, request: TakeCapture, dying: Collection[ProcessId], secrets: set[str]) -> NodeCapture:
        """Adds the secrets of the processes that it finds."""
        # Crowding the CPUs lengthens each rank's pause, and shortens the whole. In a crash only the whole matters.
        findings = StackResults(self.runner, 2 if dying else 1, secrets)
        if request.depth == "rings":
            ranks = self.census.recorded_ranks(history=True)
            return NodeCapture(request.request, tuple(map(findings.added_to, ranks)), request.stalled_s)
        stall = Stall(self.census.recorded_ranks, request.stalled_s)
        samples, gap_s = _SAMPLES, _SAMPLE_GAP_S / 2 if dying else _SAMPLE_GAP_S
        if request.patience_s and not self.census.recorded_ranks():  # Then only the samples can show a move.
            samples, gap_s = _SAMPLES_WITHOUT_RINGS, request.patience_s / (_SAMPLES_WITHOUT_RINGS - 1)
        else:
            stall.watch(request.patience_s)
        started = time.monotonic()
        before = self.census.everyone(alone=request.alone)
        secrets |= secrets_of(process.id.pid for process in before)
        usage = {process.id: (procfs.usage(process.id.pid), procfs.sleeps(process.id.pid)) for process in before}
        exact = request.depth != "samples"
        # Settling holds a rank's GIL for 50 ms or more, which neither a mere sample nor a job that moves must pay.
        settle = exact and not (request.patience_s and not stall.seconds() and not dying)
        on_gpus = None
        if exact:
            living = [p for p in before if p.rank is not None and p.id not in dying]
            on_gpus = Look(self.runtime, self.nvml, living, ras=request.ras and not dying)
        if settle:
            self.census.ask_for_exact_completion(dying)
        for sample in range(samples):
            time.sleep(max(0.0, started + sample * gap_s - time.monotonic()))
            findings.sample(self.tools.sampler, self.runtime, (p for p in usage if p not in dying))
        while settle and not self.census.ask_for_exact_completion(dying) and time.monotonic() < started + _EXACT_S:
            time.sleep(0.02)

        # Everything but the native stacks is read before a tracer can disturb it.
        recorded = {process.id: process for process in self.census.recorded_ranks(history=True, as_of_s=request.at_s)}
        stalled_s, span_s = stall.seconds(), time.monotonic() - started
        kin = ChildWaits()
        processes = [_inspect(recorded.get(p.id, p), *usage[p.id], span_s, kin) for p in before]
        if exact and self.runtime is not None:
            processes = [_with_exceptions(process, self.runtime, findings.sources) for process in processes]
        if on_gpus is not None:
            on_gpus.wait()
        if request.depth == "all" or (request.depth == "stall" and stalled_s):
            ranks = [p for p in processes if p.rank is not None or p.distributed]
            self._take_native(findings, [p.id for p in ranks if p.id not in dying], may_stop=request.is_asked_for)
        answer = NodeCapture(request.request, tuple(map(findings.added_to, processes)), stalled_s)
        return on_gpus.added_to(answer) if on_gpus else answer

    def supplement(self, request: TakeSupplement) -> NodeSupplement:
        secrets = secrets_of(process.pid for process in (*request.children, *request.suspects))
        findings = StackResults(self.runner, secrets=secrets)
        here = {process.id for process in self.census.everyone(alone=True)}
        children, suspects = ([p for p in wanted if p in here] for wanted in (request.children, request.suspects))
        findings.gather(self.tools.debugger, suspects)
        self._take_native(findings, children, may_stop=False)
        supplement = Supplement(tuple(map(findings.of, {*children, *suspects})))
        return NodeSupplement(request.request, masked(supplement, secrets))

    def dying(self, process: ProcessId, *, may_survive: bool = False) -> LateStacks:
        """Before anything else, since its hold may be short. pystack comes first, because it knows source lines."""
        findings = StackResults(self.runner, secrets=secrets_of([process.pid]))
        findings.gather(self.tools.sampler, [process])
        left = [process] if may_survive else findings.gather(self.tools.tracer, [process])
        self._take_native(findings, left, may_stop=False)
        if not findings.has_native(process):
            findings.ask(self.runtime, [process], held=True)
        return findings.of(process)

    def _take_native(self, findings: StackResults, processes: Sequence[ProcessId], *, may_stop: bool) -> None:
        left = findings.snapshot(findings.allowed(processes))
        if may_stop:
            left = findings.gather(self.tools.tracer, findings.allowed(left))
        findings.gather(self.tools.debugger, findings.allowed(left))


def _with_exceptions(process: Process, runtime: Runtime, sources: Sources) -> Process:
    where = runtime, process.id, sources
    return replace(process, raising=raising(*where), dead_threads=dead_threads(*where))


def _inspect(
    process: Process, before: tuple[float, int] | None, sleeps: dict[int, int], span_s: float, kin: ChildWaits
) -> Process:
    state, pid = procfs.run_state(pid_of(process.id)), process.id.pid
    if state == "exited":
        return replace(process, state=state)
    after, woke = procfs.usage(pid), {tid: n - sleeps.get(tid, n) for tid, n in procfs.sleeps(pid).items()}
    activity = before and after and Activity(round(span_s, 3), round(after[0] - before[0], 3), after[1] - before[1])
    threads = tuple(
        replace(thread, woke=max(0, woke.get(thread.tid, 0)), waits_for=kin.awaited_by(pid, thread))
        for thread in procfs.thread_states(pid)
    )
    return replace(process, state=state, name=procfs.name(pid), threads=threads, activity=activity)
