"""The base of the stack tools that run one program for each process."""

import abc
import os
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

import msgspec

from flightrec.agent.processes import memory
from flightrec.agent.stacks import tracing
from flightrec.agent.stacks.stop_safety import why_not_to_stop
from flightrec.agent.stacks.tool import Outcome, ToolContext, ToolError, ToolRunner
from flightrec.evidence.records import ProcessId, Stacks, ThreadStack

_MOST_RUNS_AT_ONCE = 16
_GRACE_S = 3.0


def memory_for_tools() -> int:
    """Returns how many bytes the tools may use. It is half of what is free, since the job's own use moves too."""
    return memory.free_bytes() // 2


class CommandTool(abc.ABC):
    name: str
    is_native: bool
    pauses: bool  # It attaches with ptrace, and stops every thread.
    deadline_s: float
    memory_bytes: int  # This is roughly its peak, on a process with libtorch loaded.

    @abc.abstractmethod
    def command(self, pid: int) -> Sequence[str]:
        """Returns the command that prints the process's stacks. Raises ToolError if the tool is missing."""

    @abc.abstractmethod
    def parse(self, output: str) -> tuple[ThreadStack, ...]:
        """Returns the threads in the command's output."""

    def take_stacks(self, processes: Sequence[ProcessId], context: ToolContext) -> dict[ProcessId, Outcome]:
        """Runs the tool on as many processes at once as the CPUs and the memory allow."""
        runs_at_once = min(
            memory_for_tools() // self.memory_bytes,
            context.runs_per_cpu * len(os.sched_getaffinity(0)),
            _MOST_RUNS_AT_ONCE,
        )
        if runs_at_once < 1:
            return dict.fromkeys(processes, Outcome(error=ToolError("skipped: too little memory is free")))
        pool = ThreadPoolExecutor(runs_at_once)
        futures = {process: pool.submit(self._run_if_safe, context.runner, process.pid) for process in processes}
        wait(futures.values(), self.deadline_s + _GRACE_S)
        pool.shutdown(wait=False, cancel_futures=True)
        return {process: _outcome_of(future) for process, future in futures.items()}

    def run(self, runner: ToolRunner, pid: int) -> Stacks:
        """Returns one process's stacks, or raises ToolError. It does not ask whether a pause is safe."""
        command = self.command(pid)
        if self.pauses:
            result = runner.run_guarded(command, self.deadline_s, pid)
        else:
            result = runner.run(command, self.deadline_s)
        try:
            threads = self.parse(result.stdout.decode(errors="replace"))
        except (ValueError, msgspec.MsgspecError):
            threads = ()
        if not threads:
            raise ToolError.from_output(result)
        return Stacks(self.name, threads, native=self.is_native)

    def _run_if_safe(self, runner: ToolRunner, pid: int) -> Stacks:
        if not self.pauses:
            return self.run(runner, pid)
        reason = why_not_to_stop(pid)
        if reason:
            raise ToolError(f"skipped: {reason}")
        with tracing.sole_tracer(pid):
            return self.run(runner, pid)


def _outcome_of(future: Future[Stacks]) -> Outcome:
    if not future.done() or future.cancelled():
        return Outcome(error=ToolError("out of time"))
    error = future.exception()
    if error is not None:
        return Outcome(error=error)
    return Outcome(stacks=[future.result()])
