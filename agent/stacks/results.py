"""What the tools have given so far for each process, and what they have not."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor, wait

from msgspec.structs import replace

from flightrec.agent.processes import memory
from flightrec.agent.processes.rank_table import pid_of
from flightrec.agent.stacks import itself, tracing
from flightrec.agent.stacks import snapshot as snapshot_module
from flightrec.agent.stacks.sources import Sources
from flightrec.agent.stacks.stop_safety import why_not_to_stop
from flightrec.agent.stacks.tool import Runner, Tool, ToolError
from flightrec.evidence.records import LateStacks, Process, ProcessId, Stacks
from flightrec.runtime import Runtime

_MOST_AT_ONCE = 16
_TIER_GRACE_S = 3.0


class StackResults:
    def __init__(self, runner: Runner, per_cpu: int = 1, secrets: Collection[str] = ()) -> None:
        self._per_cpu = per_cpu
        self._runner = runner
        self.sources = Sources(secrets)
        self._forbidden: set[ProcessId] = set()  # To a tracer.
        self._stacks: defaultdict[ProcessId, list[Stacks]] = defaultdict(list)
        self._notes: defaultdict[ProcessId, list[str]] = defaultdict(list)

    def gather(self, tool: Tool, processes: Iterable[ProcessId]) -> list[ProcessId]:
        """Runs a tool on the processes in parallel, and returns those that it gave nothing for."""
        living = [process for process in processes if pid_of(process).alive()]
        # Half of what is free: the job's own use moves too.
        fit = memory.free_bytes() // 2 // tool.memory_bytes
        at_once = min(fit, self._per_cpu * len(os.sched_getaffinity(0)), _MOST_AT_ONCE)
        if at_once < 1:
            for process in living:
                self._notes[process].append(f"{tool.name}: skipped: too little memory is free")
            return living
        pool = ThreadPoolExecutor(at_once)
        futures = {process: pool.submit(self._look, tool, process) for process in living}
        wait(futures.values(), tool.deadline_s + _TIER_GRACE_S)
        pool.shutdown(wait=False, cancel_futures=True)
        failed = []
        for process, future in futures.items():
            if future.done() and not future.cancelled() and future.exception() is None:
                self._stacks[process].append(future.result())
            else:
                reason = future.exception() if future.done() and not future.cancelled() else "out of time"
                self._notes[process].append(f"{tool.name}: {reason}")
                failed.append(process)
                if tool.native and isinstance(reason, ToolError) and reason.forbidden:
                    self._forbidden.add(process)
        return failed

    def snapshot(self, processes: Iterable[ProcessId]) -> list[ProcessId]:
        """Native stacks of them all in one run. Returns those that it gave nothing for."""
        living = sorted(process for process in processes if pid_of(process).alive())
        if not living or not snapshot_module.is_possible() or memory.free_bytes() // 2 < snapshot_module.MEMORY_BYTES:
            return living
        with contextlib.ExitStack() as turns:
            for process in living:
                turns.enter_context(tracing.turn(process.pid))
            found = snapshot_module.take([process.pid for process in living])
        for process in living:
            if isinstance(result := found[process.pid], Stacks):
                self._stacks[process].append(result)
                continue
            self._notes[process].append(f"{snapshot_module.NAME}: {result}")
            if result.forbidden:
                self._forbidden.add(process)
        return [process for process in living if not isinstance(found[process.pid], Stacks)]

    def sample(self, tool: Tool, runtime: Runtime | None, processes: Iterable[ProcessId]) -> None:
        """With the tool, or else by asking. Each process keeps to one way, so that its samples compare."""
        processes = list(processes)
        asked = [p for p in processes if any(look.tool == itself.NAME for look in self._stacks[p])]
        asked += [p for p in self.gather(tool, (p for p in processes if p not in asked)) if not self._stacks[p]]
        self.ask(runtime, asked, held=False)

    def ask(self, runtime: Runtime | None, processes: Iterable[ProcessId], *, held: bool) -> None:
        """A process that is `held` in a fault answers from its handler."""
        able = [p for p in processes if pid_of(p).state() not in "TtZX" and (held or itself.can_answer(p.pid))]
        answers = itself.ask(runtime, (process.pid for process in able)) if runtime else {}
        for process in able:
            self._stacks[process] += answers.get(process.pid, [])

    def allowed(self, processes: Iterable[ProcessId]) -> list[ProcessId]:
        """Those that the kernel has not refused to a tracer. It would refuse the next one too."""
        return [process for process in processes if process not in self._forbidden]

    def has_native(self, process: ProcessId) -> bool:
        return any(look.native for look in self._stacks[process])

    def of(self, process: ProcessId) -> LateStacks:
        stacks = tuple(self.sources.stacks(stacks, process) for stacks in self._stacks[process])
        return LateStacks(process, stacks, tuple(dict.fromkeys(self._notes[process])))

    def added_to(self, process: Process) -> Process:
        found, ring = self.of(process.id), process.ring
        if ring is not None:
            ring = replace(ring, stacks=tuple(self.sources.frames(s, process.id) for s in ring.stacks))
        return replace(process, ring=ring, stacks=found.stacks, notes=process.notes + found.notes)

    def _look(self, tool: Tool, process: ProcessId) -> Stacks:
        if not tool.pauses:
            return self._runner.run(tool, process.pid)
        if reason := why_not_to_stop(process.pid):
            raise ToolError(f"skipped: {reason}")
        with tracing.turn(process.pid):
            return self._runner.run(tool, process.pid)
