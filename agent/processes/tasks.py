"""Reads the suspended tasks of asyncio that a process has written to the runtime folder."""

from msgspec.structs import replace

from flightrec.agent.processes.own_files import read_list
from flightrec.agent.stacks.sources import Sources
from flightrec.evidence.records import ProcessId, Task
from flightrec.hooks import names
from flightrec.runtime import Runtime


def read_tasks(runtime: Runtime, process: ProcessId, sources: Sources) -> tuple[Task, ...]:
    tasks = read_list(runtime, process, names.TASKS, list[Task])
    return tuple(replace(task, frames=sources.frames(task.frames, process)) for task in tasks)
