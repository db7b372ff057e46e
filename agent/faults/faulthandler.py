"""Reads the dumps that faulthandler leaves in the runtime folder, where the compiled crash handler is missing.

A dump's first line is the pid of the process's parent. The rest is what faulthandler prints.
"""

import re
import signal
from collections.abc import Iterator
from dataclasses import dataclass

from flightrec.agent.stacks.sources import Sources
from flightrec.evidence.records import Frame, LateStacks, ProcessId, Stacks, ThreadStack
from flightrec.hooks import FAULTHANDLER_DUMP
from flightrec.runtime import Pid, Runtime

_SIGNALS_BY_DESCRIPTION = {
    "Segmentation fault": signal.SIGSEGV,
    "Aborted": signal.SIGABRT,
    "Bus error": signal.SIGBUS,
    "Floating point exception": signal.SIGFPE,
    "Floating-point exception": signal.SIGFPE,
    "Illegal instruction": signal.SIGILL,
}
_FAULTING_THREAD_HEADINGS = ("Current thread ", "Stack (")
_OTHER_THREAD_HEADING = "Thread "
_FRAME = re.compile(r'  File "(?P<file>.*)", line (?P<line>\d+) in (?P<function>.*)')
_UNKNOWN_THREAD = 0
_NOTE = "the compiled crash handler is missing, so faulthandler gave Python frames only, after its death"


@dataclass(frozen=True)
class Dump:
    process: Pid
    parent: int
    signal: int
    faulting_thread: int
    stacks: Stacks


def take_dumps_of_the_dead(runtime: Runtime) -> Iterator[Dump]:
    """Removes the file of every process that has ended, and yields those that hold a crash."""
    for name in runtime.names():
        if not name.endswith(FAULTHANDLER_DUMP):
            continue
        process = Pid.of_file(name)
        if process.is_alive():
            continue
        path = runtime.path / name
        text = path.read_text(errors="replace")
        path.unlink()
        dump = parse_dump(process, text)
        if dump is not None:
            yield dump


def parse_dump(process: Pid, text: str) -> Dump | None:
    """Returns None if the text holds no crash."""
    parent, _, printed = text.partition("\n")
    number = _find_signal(printed)
    if number is None or not parent.isdecimal():
        return None
    # faulthandler does not give the kernel's thread ids, so the pid stands for the faulting thread's.
    faulting_thread = process.pid
    return Dump(
        process=process,
        parent=int(parent),
        signal=number,
        faulting_thread=faulting_thread,
        stacks=Stacks("faulthandler", _parse_threads(printed, faulting_thread)),
    )


def stacks_of_dump(dump: Dump, process: ProcessId) -> LateStacks:
    """Returns the dump's stacks with their source lines. This reads the job's files, so it may take time."""
    stacks = Sources().stacks(dump.stacks, process)
    return LateStacks(process, stacks=(stacks,), notes=(_NOTE,))


def _find_signal(printed: str) -> int | None:
    for description, number in _SIGNALS_BY_DESCRIPTION.items():
        if f"Fatal Python error: {description}" in printed:
            return number
    return None


def _parse_threads(printed: str, faulting_thread: int) -> tuple[ThreadStack, ...]:
    frames_by_thread: list[tuple[int, list[Frame]]] = []
    frames: list[Frame] = []
    for line in printed.splitlines():
        if line.startswith(_FAULTING_THREAD_HEADINGS):
            frames = []
            frames_by_thread.append((faulting_thread, frames))
        elif line.startswith(_OTHER_THREAD_HEADING):
            frames = []
            frames_by_thread.append((_UNKNOWN_THREAD, frames))
        elif match := _FRAME.fullmatch(line):
            frames.append(Frame(match["function"], match["file"], int(match["line"])))
    return tuple(ThreadStack(tid, frames=tuple(frames)) for tid, frames in frames_by_thread)
