"""The last resort where tracing is forbidden: the process's own dump of its threads, from hooks/_stacks.c."""

import contextlib
import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from flightrec.agent.processes import procfs
from flightrec.agent.processes.rank_table import pid_of
from flightrec.agent.stacks.tool import Outcome, ToolContext
from flightrec.evidence.records import Frame, ProcessId, Stacks, ThreadStack
from flightrec.hooks import STACKS, STACKS_THREAD_NAME, STACKS_WANTED
from flightrec.programs.demangler import demangle
from flightrec.runtime import Runtime

_NAME = "itself"
_DEADLINE_S = 1.5
_POLL_S = 0.01
_LARGEST_DUMP_BYTES = 8 << 20
_OWNER_ONLY = 0o600
_STOPPED_OR_ENDED = ("T", "t", "Z", "X")

# A dump has Python stacks as faulthandler writes them, and a `tid` line for each thread.
_THREAD_HEADER = re.compile(r"(?:Current thread|Thread) 0x(?P<ident>[0-9a-f]+)\b")
_PYTHON_FRAME = re.compile(r'  File "(?P<file>.*)", line (?P<line>\d+) in (?P<function>.*)')
_TID = re.compile(r"tid (?P<ident>\d+) (?P<tid>\d+)")
_ESCAPE = re.compile(r"\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5})")
# In a fault there follow the faulting thread's tid, and its native stack as glibc writes it.
_NATIVE_PART = "\nnative "
_NATIVE_FRAME = re.compile(r"(?P<library>.*?)(?:\((?P<symbol>[^()+]*)[+-]0x[0-9a-f]+\) ?)?\[0x[0-9a-f]+\]")
_INTERPRETER_LOOP = "_PyEval_Eval"


@dataclass
class SelfDump:
    is_held_in_a_fault: bool  # Such a process answers from its crash handler, and needs no thread for it.

    name = _NAME
    is_native = False

    def take_stacks(self, processes: Sequence[ProcessId], context: ToolContext) -> dict[ProcessId, Outcome]:
        dumps = {}
        if context.runtime is not None:
            pids = [process.pid for process in processes if self._can_answer(process)]
            dumps = request_dumps(context.runtime, pids)
        return {process: Outcome(dumps.get(process.pid, ())) for process in processes}

    def _can_answer(self, process: ProcessId) -> bool:
        if pid_of(process).state() in _STOPPED_OR_ENDED:
            return False
        return self.is_held_in_a_fault or can_dump_itself(process.pid)


def can_dump_itself(pid: int) -> bool:
    return STACKS_THREAD_NAME in procfs.thread_names(pid)


def request_dumps(runtime: Runtime, pids: Iterable[int]) -> dict[int, list[Stacks]]:
    """Asks each process through the runtime folder, and returns the stacks of those that give any in time."""
    waiting = set()
    for pid in pids:
        with contextlib.suppress(OSError):
            _answer_path(runtime, pid).unlink(missing_ok=True)
            _request_path(runtime, pid).touch(_OWNER_ONLY)
            waiting.add(pid)

    dumps = {}
    deadline = time.monotonic() + _DEADLINE_S
    while waiting and time.monotonic() < deadline:
        time.sleep(_POLL_S)
        for pid in list(waiting):
            text = _take_answer(_answer_path(runtime, pid))
            if text is not None:
                dumps[pid] = parse_dump(text)
                waiting.remove(pid)

    for pid in waiting:
        _request_path(runtime, pid).unlink(missing_ok=True)
    return {pid: stacks for pid, stacks in dumps.items() if stacks}


def parse_dump(text: str) -> list[Stacks]:
    """Returns the Python stacks and, for a process in a fault, the same with the faulting thread's native frames."""
    python_part, _, native_part = text.partition(_NATIVE_PART)
    threads = _parse_python_threads(python_part)
    found = []
    if threads:
        found.append(Stacks(_NAME, tuple(threads)))

    faulting_tid, _, native_lines = native_part.partition("\n")
    native_frames = _parse_native_frames(native_lines)
    if native_frames and faulting_tid.isdecimal():
        merged = _add_native_frames(threads, int(faulting_tid), native_frames)
        found.append(Stacks(_NAME, merged, native=True))
    return found


def _request_path(runtime: Runtime, pid: int) -> Path:
    return runtime.path / f"{pid}{STACKS_WANTED}"


def _answer_path(runtime: Runtime, pid: int) -> Path:
    return runtime.path / f"{pid}{STACKS}"


def _take_answer(path: Path) -> str | None:
    """Returns the dump and removes its file. Returns None if there is none yet."""
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST_DUMP_BYTES)
    except OSError:
        return None
    with contextlib.suppress(OSError):
        path.unlink()
    return content.decode(errors="replace")


def _parse_python_threads(text: str) -> list[ThreadStack]:
    frames_by_ident: dict[int, list[Frame]] = {}
    tid_by_ident: dict[int, int] = {}
    frames: list[Frame] = []  # Frames that come before the first header belong to no thread.
    for line in text.splitlines():
        if header := _THREAD_HEADER.match(line):
            frames = frames_by_ident.setdefault(int(header["ident"], 16), [])
        elif frame := _PYTHON_FRAME.fullmatch(line):
            frames.append(_make_python_frame(frame))
        elif ids := _TID.fullmatch(line):
            tid_by_ident[int(ids["ident"])] = int(ids["tid"])

    threads = []
    for ident, frames in frames_by_ident.items():
        if frames:
            threads.append(ThreadStack(tid_by_ident.get(ident, 0), frames=tuple(frames)))
    return threads


def _make_python_frame(match: re.Match[str]) -> Frame:
    return Frame(
        function=_unescape(match["function"]),
        file=_unescape(match["file"]),
        line=int(match["line"]),
    )


def _unescape(text: str) -> str:
    """Restores the characters outside ASCII, which faulthandler writes as escapes."""
    restored = _ESCAPE.sub(_escaped_character, text)
    # A lone surrogate could not be stored.
    return restored.encode(errors="replace").decode()


def _escaped_character(escape: re.Match[str]) -> str:
    digits = escape.group()[len(r"\x") :]
    return chr(int(digits, 16))


def _parse_native_frames(text: str) -> list[Frame]:
    frames = []
    for line in text.splitlines():
        match = _NATIVE_FRAME.fullmatch(line)
        if match:
            function = demangle(match["symbol"] or "??")
            frames.append(Frame(function, native=True, library=match["library"]))
    return frames


def _add_native_frames(threads: list[ThreadStack], tid: int, native_frames: list[Frame]) -> tuple[ThreadStack, ...]:
    """Returns the threads with the faulting one first. Its Python frames stand for the interpreter's own."""
    faulting = [thread for thread in threads if thread.tid == tid]
    others = [thread for thread in threads if thread.tid != tid]
    frames = native_frames
    if faulting:
        frames = [*_frames_inside_the_interpreter_loop(native_frames), *faulting[0].frames]
    return (ThreadStack(tid, frames=tuple(frames)), *others)


def _frames_inside_the_interpreter_loop(frames: list[Frame]) -> list[Frame]:
    for index, frame in enumerate(frames):
        if frame.function.startswith(_INTERPRETER_LOOP):
            return frames[:index]
    return frames
