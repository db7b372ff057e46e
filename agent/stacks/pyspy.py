"""py-spy: every Python thread's frames, in milliseconds and without a pause."""

import os
import shutil
import sys
from pathlib import Path

import msgspec

from flightrec.agent.processes.procfs import tid_of_pthread
from flightrec.agent.stacks.tool import ToolError
from flightrec.evidence.records import Frame, ThreadStack


class _Frame(msgspec.Struct):
    name: str
    filename: str
    line: int


class _Thread(msgspec.Struct):
    pid: int
    thread_id: int
    os_thread_id: int | None
    thread_name: str | None
    owns_gil: bool
    frames: list[_Frame]


class PySpy:
    name = "py-spy"
    native = False
    pauses = False
    deadline_s = 3.0
    memory_bytes = 32 << 20

    def command(self, pid: int) -> list[str]:
        # The copy installed with flightrec first: its environment need not be on the job's PATH.
        folders = [Path(sys.executable).parent, Path.home() / ".local/bin"]
        program = shutil.which("py-spy", path=os.pathsep.join(map(str, folders))) or shutil.which("py-spy")
        if program is None:
            raise ToolError("not installed (pip install py-spy)")
        return [program, "dump", "--json", "--nonblocking", "--full-filenames", "--pid", str(pid)]

    def parse(self, output: str) -> tuple[ThreadStack, ...]:
        return tuple(
            ThreadStack(
                tid=thread.os_thread_id or _tid_of(thread),
                name=thread.thread_name or "",
                holds_gil=thread.owns_gil,
                # py-spy qualifies names (`Trainer.step`), which the other sources of frames do not.
                frames=tuple(Frame(f.name.rpartition(".")[2], f.filename, f.line) for f in thread.frames),
            )
            for thread in msgspec.json.decode(output, type=list[_Thread])
        )


def _tid_of(thread: _Thread) -> int:
    """Before Python 3.11 the interpreter does not keep it, and py-spy would have to pause the process to find it."""
    return thread.pid if thread.thread_name == "MainThread" else tid_of_pthread(thread.pid, thread.thread_id)
