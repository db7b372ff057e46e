"""Runs work on files that may be hostile in child processes with limits. A child that dies costs only one file."""

import contextlib
import gc
import os
import resource
import selectors
import signal
import struct
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import psutil

Task = Callable[[], bytes]

_MOST_WORKERS = 8
_EXTRA_MEMORY_BYTES = 4 << 30
_SECONDS_PER_TASK = 60
_READ_BYTES = 1 << 20
_LENGTH = struct.Struct("=Q")  # It stands before each result in the pipe.


class Outcome(NamedTuple):
    task: int  # An index into the tasks.
    result: bytes | None  # None if the task's process did not survive it.


@dataclass
class _Worker:
    pid: int
    pipe: int
    unanswered: deque[int]  # Its tasks, in the order in which it runs them.
    received: bytearray = field(default_factory=bytearray)


def run_isolated(tasks: Sequence[Task]) -> Iterator[Outcome]:
    """Yields the outcome of each task, in any order."""
    count = min(len(os.sched_getaffinity(0)), _MOST_WORKERS, len(tasks))
    with contextlib.closing(_Pool(tasks)) as pool:
        for first in range(count):
            pool.start_worker(range(first, len(tasks), count))
        yield from pool.outcomes()


class _Pool:
    def __init__(self, tasks: Sequence[Task]) -> None:
        self._tasks = tasks
        self._selector = selectors.DefaultSelector()

    def start_worker(self, indexes: Iterable[int]) -> None:
        unanswered = deque(indexes)
        read_end, write_end = os.pipe()
        pid = os.fork()
        if pid == 0:
            try:
                _work([self._tasks[index] for index in unanswered], write_end)
            finally:
                os._exit(0)
        os.close(write_end)
        self._selector.register(read_end, selectors.EVENT_READ, _Worker(pid, read_end, unanswered))

    def outcomes(self) -> Iterator[Outcome]:
        while self._selector.get_map():
            for key, _ in self._selector.select():
                yield from self._receive(key.data)

    def close(self) -> None:
        for key in list(self._selector.get_map().values()):
            self._end(key.data)
        self._selector.close()

    def _receive(self, worker: _Worker) -> Iterator[Outcome]:
        data = os.read(worker.pipe, _READ_BYTES)
        if data:
            worker.received += data
            yield from _take_whole_results(worker)
            return
        self._end(worker)
        if worker.unanswered:
            # The worker died in its current task. A new one takes over the rest.
            yield Outcome(worker.unanswered.popleft(), None)
            self.start_worker(worker.unanswered)

    def _end(self, worker: _Worker) -> None:
        self._selector.unregister(worker.pipe)
        os.close(worker.pipe)
        with contextlib.suppress(ProcessLookupError, ChildProcessError):
            os.kill(worker.pid, signal.SIGKILL)
            os.waitpid(worker.pid, 0)


def _take_whole_results(worker: _Worker) -> Iterator[Outcome]:
    received = worker.received
    while len(received) >= _LENGTH.size:
        (length,) = _LENGTH.unpack_from(received)
        end = _LENGTH.size + length
        if len(received) < end:
            return
        yield Outcome(worker.unanswered.popleft(), bytes(received[_LENGTH.size : end]))
        del received[:end]


def _work(tasks: list[Task], pipe: int) -> None:
    """Runs in the child."""
    _set_limits()
    with open(pipe, "wb") as results:
        for task in tasks:
            signal.alarm(_SECONDS_PER_TASK)
            result = task()
            signal.alarm(0)
            results.write(_LENGTH.pack(len(result)) + result)
            results.flush()


def _set_limits() -> None:
    # A dump is a great many small containers, and none is in a cycle.
    gc.disable()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # This fails if the process already has a lower limit.
    with contextlib.suppress(ValueError, OSError):
        most_bytes = psutil.Process().memory_info().vms + _EXTRA_MEMORY_BYTES
        resource.setrlimit(resource.RLIMIT_AS, (most_bytes, most_bytes))
