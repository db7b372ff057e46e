"""Reads the suspended tasks of asyncio that a process has written to the runtime folder."""

from flightrec.agent.processes.own_files import read_list
from flightrec.agent.stacks.sources import Sources
from flightrec.evidence.masking import masked_start
from flightrec.evidence.records import ProcessId, Task
from flightrec.hooks import names
from flightrec.runtime import Runtime

_LONGEST_NAME = 100


def read_tasks(runtime: Runtime, process: ProcessId, sources: Sources) -> tuple[Task, ...]:
    tasks = []
    for task in read_list(runtime, process, names.TASKS, list[Task]):
        # A job may name a task after its request.
        name = masked_start(task.name, _LONGEST_NAME, sources.secrets)
        tasks.append(Task(name, sources.frames(task.frames, process)))
    return tuple(tasks)
