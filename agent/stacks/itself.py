"""The last resort where tracing is forbidden: the process's own account of its threads, from hooks/_stacks.c."""

import contextlib
import ctypes
import functools
import re
import time
from collections.abc import Iterable
from typing import Any

from flightrec.agent.processes import procfs
from flightrec.evidence.records import Frame, Stacks, ThreadStack
from flightrec.hooks import STACKS, STACKS_THREAD_NAME, STACKS_WANTED
from flightrec.runtime import Runtime

NAME = "itself"

_DEADLINE_S = 1.5
_LARGEST_BYTES = 8 << 20
_THREAD = re.compile(r"(?:Current thread|Thread) 0x(?P<id>[0-9a-f]+)\b")
_PYTHON = re.compile(r'  File "(?P<file>.*)", line (?P<line>\d+) in (?P<function>.*)')
_TID = re.compile(r"tid (?P<id>\d+) (?P<tid>\d+)")
_NATIVE = re.compile(r"(?P<library>.*?)(?:\((?P<symbol>[^()+]*)[+-]0x[0-9a-f]+\) ?)?\[0x[0-9a-f]+\]")
_ESCAPE = re.compile(r"\\(?:x([0-9a-f]{2})|u([0-9a-f]{4})|U(000[0-9a-f]{5}))")


def can_answer(pid: int) -> bool:
    return STACKS_THREAD_NAME in procfs.thread_names(pid)


def ask(runtime: Runtime, pids: Iterable[int]) -> dict[int, list[Stacks]]:
    """Each process's Python stacks and, if it is held in a fault, the faulting thread's native one."""
    waiting, found = set(), {}
    for pid in pids:
        with contextlib.suppress(OSError):
            (runtime.path / f"{pid}{STACKS}").unlink(missing_ok=True)
            (runtime.path / f"{pid}{STACKS_WANTED}").touch(0o600)
            waiting.add(pid)
    deadline = time.monotonic() + _DEADLINE_S
    while waiting and time.monotonic() < deadline:
        time.sleep(0.01)
        for pid in list(waiting):
            with contextlib.suppress(OSError), (path := runtime.path / f"{pid}{STACKS}").open("rb") as file:
                found[pid] = parse(file.read(_LARGEST_BYTES).decode(errors="replace"))
                waiting.remove(pid)
                path.unlink()
    for pid in waiting:
        (runtime.path / f"{pid}{STACKS_WANTED}").unlink(missing_ok=True)
    return {pid: looks for pid, looks in found.items() if looks}


def parse(text: str) -> list[Stacks]:
    python: dict[int, list[Frame]] = {}
    tids: dict[int, int] = {}
    text, _, rest = text.partition("\nnative ")
    for line in text.splitlines():
        if match := _THREAD.match(line):
            frames = python.setdefault(int(match["id"], 16), [])
        elif python and (match := _PYTHON.fullmatch(line)):
            frames.append(Frame(_unescaped(match["function"]), _unescaped(match["file"]), int(match["line"])))
        elif match := _TID.fullmatch(line):
            tids[int(match["id"])] = int(match["tid"])
    threads = [ThreadStack(tids.get(key, 0), frames=tuple(frames)) for key, frames in python.items() if frames]
    looks = [Stacks(NAME, tuple(threads))] if threads else []
    faulting, *lines = rest.splitlines() or [""]
    native = [_native(match) for match in map(_NATIVE.fullmatch, lines) if match]
    if native and faulting.isdecimal():
        own = next((thread.frames for thread in threads if thread.tid == int(faulting)), ())
        loop = next((i for i, frame in enumerate(native) if frame.function.startswith("_PyEval_Eval")), len(native))
        others = (thread for thread in threads if thread.tid != int(faulting))
        merged = ThreadStack(int(faulting), frames=(*native[: loop if own else None], *own))
        looks.append(Stacks(NAME, (merged, *others), native=True))
    return looks


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda match: chr(int(match[0][2:], 16)), text).encode(errors="replace").decode()


def _native(match: re.Match[str]) -> Frame:
    return Frame(_demangled(match["symbol"] or "??"), native=True, library=match["library"])


def _demangled(symbol: str) -> str:
    demangle = _demangler() if symbol.startswith("_Z") else None
    name: bytes | None = demangle(symbol.encode(), None, None, None) if demangle else None
    return name.decode(errors="replace") if name else symbol


@functools.cache
def _demangler() -> Any:
    try:
        function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except (OSError, AttributeError):
        return None
    function.restype = ctypes.c_char_p  # Never freed: a few names in each crash.
    return function
