"""The dumps that faulthandler leaves in the runtime folder, where the compiled handler is missing."""

import re
import signal
from collections.abc import Iterator
from dataclasses import dataclass

from flightrec.evidence.records import Frame, Stacks, ThreadStack
from flightrec.hooks import FAULTHANDLER_DUMP
from flightrec.runtime import Pid, Runtime

_SIGNALS = {
    "Segmentation fault": signal.SIGSEGV,
    "Aborted": signal.SIGABRT,
    "Bus error": signal.SIGBUS,
    "Floating point exception": signal.SIGFPE,
    "Floating-point exception": signal.SIGFPE,
    "Illegal instruction": signal.SIGILL,
}
_FRAME = re.compile(r'  File "(?P<file>.*)", line (?P<line>\d+) in (?P<function>.*)')


@dataclass(frozen=True)
class Dump:
    pid: Pid
    parent: int
    signal: int
    stacks: Stacks  # faulthandler gives no thread ids. The faulting thread gets the pid, and the rest 0.


def dumps_of_the_dead(runtime: Runtime) -> Iterator[Dump]:
    """Removes the file of every process that has ended, and gives those that hold a crash."""
    for path in [runtime.path / name for name in runtime.names() if name.endswith(FAULTHANDLER_DUMP)]:
        pid = Pid.of_file(path.name)
        if not pid.alive():
            text = path.read_text(errors="replace")
            path.unlink()
            if (dump := parse(pid, text)) is not None:
                yield dump


def parse(pid: Pid, text: str) -> Dump | None:
    parent, _, rest = text.partition("\n")
    number = next((n for name, n in _SIGNALS.items() if f"Fatal Python error: {name}" in rest), None)
    if number is None or not parent.isdecimal():
        return None
    threads: list[tuple[int, list[Frame]]] = []
    for line in rest.splitlines():
        if line.startswith(("Thread ", "Current thread ", "Stack (")):
            threads.append((0 if line.startswith("Thread ") else pid.pid, []))
        elif threads and (match := _FRAME.fullmatch(line)):
            threads[-1][1].append(Frame(match["function"], match["file"], int(match["line"])))
    stacks = tuple(ThreadStack(tid, frames=tuple(frames)) for tid, frames in threads)
    return Dump(pid, int(parent), number, Stacks("faulthandler", stacks))
