"""Prints every thread of several processes as JSON: by pid, its threads, or why there are none."""

import contextlib
import dataclasses
import json
import signal
import sys

from pystack.engine import get_process_threads
from pystack.types import NativeFrame, PyThread

from flightrec.hooks import THREAD_NAME
from flightrec.programs.pystack_main import Json, described
from flightrec.programs.unwind.frame_pointer import with_frame_pointer
from flightrec.programs.unwind.threads import Sighting, sight, sight_all, snapshot_all
from flightrec.programs.unwind.unwinder import Library, Memory, Unwound, demangler

_TRIES = 3  # A thread that runs may change its frames while they are read.

_Thread = tuple[PyThread, list[Unwound]]


def _threads(pid: int, libraries: dict[object, Library]) -> list[_Thread]:
    first_seen = sight_all(pid)
    with contextlib.closing(Memory(pid, libraries)) as memory:
        before = _python_threads(pid)
        snapshots = snapshot_all(pid, first_seen, memory.read_stack)
        woken = not before or any(_has_run(pid, tid, first_seen.get(tid)) for tid in before)
        after = _python_threads(pid) if woken else {}  # Such a read is most of the time that all this takes.
        python = before | after
        # Its native frames would be shown under Python frames that never called them.
        moved = {tid for tid in before.keys() & after.keys() if _lines(before[tid]) != _lines(after[tid])}
        stacks = {}
        for tid in snapshots.keys() - moved:
            stacks[tid] = list(memory.stack(with_frame_pointer(memory, snapshots[tid])))
    threads = []
    for tid, sighting in first_seen.items():
        bare = PyThread(tid, None, [], 0, 0, None, sighting.name)
        threads.append((python.get(tid, bare), stacks.get(tid, [])))
    return threads


def _has_run(pid: int, tid: int, earlier: Sighting | None) -> bool:
    # The hooks' own thread wakes four times a second, and is left out of the evidence.
    if earlier is None or earlier.name == THREAD_NAME:
        return False
    now = sight(pid, tid)
    return now is None or now.has_run_since(earlier)


def _python_threads(pid: int) -> dict[int, PyThread]:
    for _ in range(_TRIES):
        with contextlib.suppress(Exception):
            return {thread.tid: thread for thread in get_process_threads(pid, stop_process=False) if thread.frame}
    return {}


def _lines(thread: PyThread) -> list[tuple[str, int]]:
    return [(frame.code.filename, frame.code.location.lineno) for frame in thread.frames]


def _named(thread: PyThread, stack: list[Unwound]) -> Json:
    frames = []
    for library, row, _ in reversed(stack):
        frames.append(NativeFrame(0, library.name_of(row), "", 0, 0, library.path))
    return described(dataclasses.replace(thread, native_frames=frames))


def main() -> None:
    signal.alarm(int(sys.argv[1]))  # Even if the agent has died.
    demangler()
    libraries: dict[object, Library] = {}
    found: dict[str, list[_Thread] | str] = {}
    for pid in sys.argv[2:]:
        try:
            found[pid] = _threads(int(pid), libraries)
        except Exception as error:  # It costs only that process.
            found[pid] = getattr(error, "strerror", None) or repr(error)
    answer = {pid: own if isinstance(own, str) else [_named(*each) for each in own] for pid, own in found.items()}
    sys.stdout.buffer.write(json.dumps(answer, ensure_ascii=False).encode(errors="replace"))


if __name__ == "__main__":
    main()
