"""Runs stack tools, and keeps what they have given for each process and why they have given no more."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from flightrec.agent.processes.rank_table import pid_of
from flightrec.agent.stacks.sources import Sources
from flightrec.agent.stacks.tool import Outcome, StackTool, ToolContext, ToolError
from flightrec.evidence.records import LateStacks, Process, ProcessId, Stacks


class StackResults:
    def __init__(self, context: ToolContext, secrets: Collection[str] = ()) -> None:
        self.sources = Sources(secrets)
        self._context = context
        self._stacks: defaultdict[ProcessId, list[Stacks]] = defaultdict(list)
        self._notes: defaultdict[ProcessId, list[str]] = defaultdict(list)
        self._refused: set[ProcessId] = set()  # The kernel has refused these to a tracer.

    def run_tool(self, tool: StackTool, processes: Iterable[ProcessId]) -> list[ProcessId]:
        """Runs the tool on the living processes, and returns those that it gave nothing for."""
        living = [process for process in processes if pid_of(process).is_alive()]
        if not living:
            return []
        outcomes = tool.take_stacks(living, self._context)
        for process, outcome in outcomes.items():
            self._record(tool, process, outcome)
        return [process for process, outcome in outcomes.items() if not outcome.stacks]

    def run_chain(self, tools: Sequence[StackTool], processes: Iterable[ProcessId]) -> None:
        """Tries the tools in order on each process, until one gives its stacks or the kernel refuses one."""
        remaining = list(processes)
        for tool in tools:
            allowed = [process for process in remaining if process not in self._refused]
            remaining = self.run_tool(tool, allowed)

    def sample(self, sampler: StackTool, fallback: StackTool, processes: Sequence[ProcessId]) -> None:
        """Takes one sample of each process. A process keeps to the tool that gave its first, so that they compare."""
        for_fallback = [process for process in processes if self._has_stacks_from(fallback, process)]
        for_sampler = [process for process in processes if process not in for_fallback]
        for process in self.run_tool(sampler, for_sampler):
            if not self._stacks[process]:
                for_fallback.append(process)
        self.run_tool(fallback, for_fallback)

    def has_native_stacks(self, process: ProcessId) -> bool:
        return any(stacks.native for stacks in self._stacks[process])

    def of(self, process: ProcessId) -> LateStacks:
        """Returns the process's stacks as they are stored, and each of its notes once."""
        all_stacks = tuple(self.sources.stacks(stacks, process) for stacks in self._stacks[process])
        notes = tuple(dict.fromkeys(self._notes[process]))
        return LateStacks(process, all_stacks, notes)

    def added_to(self, process: Process) -> Process:
        """Returns the process with its stacks and notes, and with source lines in its ring's stacks too."""
        found = self.of(process.id)
        ring = process.ring
        if ring is not None:
            call_stacks = tuple(self.sources.frames_of_call(frames, process.id) for frames in ring.stacks)
            ring = replace(ring, stacks=call_stacks)
        return replace(process, ring=ring, stacks=found.stacks, notes=process.notes + found.notes)

    def _record(self, tool: StackTool, process: ProcessId, outcome: Outcome) -> None:
        self._stacks[process].extend(outcome.stacks)
        error = outcome.error
        if error is None:
            return
        self._notes[process].append(f"{tool.name}: {error}")
        if tool.is_native and isinstance(error, ToolError) and error.is_refusal:
            self._refused.add(process)

    def _has_stacks_from(self, tool: StackTool, process: ProcessId) -> bool:
        return any(stacks.tool == tool.name for stacks in self._stacks[process])
