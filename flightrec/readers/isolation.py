"""Work on files that may be hostile, in child processes with limits. One that dies costs only its file."""

import contextlib
import gc
import os
import resource
import selectors
import signal
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import psutil

_MEMORY_BYTES = 4 << 30
_SECONDS_EACH = 60
_LENGTH = struct.Struct("=Q")


@dataclass
class _Worker:
    pid: int
    tasks: list[int]
    received: bytearray = field(default_factory=bytearray)


def each_apart(tasks: Sequence[Callable[[], bytes]]) -> Iterator[tuple[int, bytes | None]]:
    """Each task's index and result, in any order. None for one that its process did not survive."""
    count = min(len(os.sched_getaffinity(0)), 8, len(tasks))
    with selectors.DefaultSelector() as selector:
        try:
            for first in range(count):
                _start(selector, tasks, list(range(first, len(tasks), count)))
            while selector.get_map():
                for key, _ in selector.select():
                    yield from _receive(selector, tasks, key.fd, key.data)
        finally:
            for key in list(selector.get_map().values()):
                _end(selector, key.fd, key.data)


def _receive(
    selector: selectors.BaseSelector, tasks: Sequence[Callable[[], bytes]], pipe: int, worker: _Worker
) -> Iterator[tuple[int, bytes | None]]:
    data = os.read(pipe, 1 << 20)
    worker.received += data
    while len(worker.received) >= _LENGTH.size:
        end = _LENGTH.size + _LENGTH.unpack_from(worker.received)[0]
        if len(worker.received) < end:
            break
        yield worker.tasks.pop(0), bytes(worker.received[_LENGTH.size : end])
        del worker.received[:end]
    if not data:
        _end(selector, pipe, worker)
        if worker.tasks:
            yield worker.tasks[0], None
            _start(selector, tasks, worker.tasks[1:])


def _start(selector: selectors.BaseSelector, tasks: Sequence[Callable[[], bytes]], own: list[int]) -> None:
    pipe, end = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            _limit()
            with open(end, "wb") as results:
                for index in own:
                    signal.alarm(_SECONDS_EACH)
                    result = tasks[index]()
                    signal.alarm(0)
                    results.write(_LENGTH.pack(len(result)) + result)
                    results.flush()
        finally:
            os._exit(0)
    os.close(end)
    selector.register(pipe, selectors.EVENT_READ, _Worker(pid, own))


def _limit() -> None:
    gc.disable()  # A dump is a great many small containers, and none is in a cycle.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError, OSError):  # It may have a lower one.
        most = psutil.Process().memory_info().vms + _MEMORY_BYTES
        resource.setrlimit(resource.RLIMIT_AS, (most, most))


def _end(selector: selectors.BaseSelector, pipe: int, worker: _Worker) -> None:
    selector.unregister(pipe)
    os.close(pipe)
    with contextlib.suppress(ProcessLookupError, ChildProcessError):
        os.kill(worker.pid, signal.SIGKILL)
        os.waitpid(worker.pid, 0)
