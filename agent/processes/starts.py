"""When each of the job's interpreters started, which tells whether a source file has been edited since.

The hooks leave a mark in the runtime folder for each interpreter: an empty file whose name gives the time.
"""

import contextlib
import os
import re
import time

from flightrec.agent.processes import procfs
from flightrec.hooks import START_MARK
from flightrec.runtime import Pid, Runtime

_MARK_NAME = re.compile(rf"\d+-\d+\.(?P<nanoseconds>\d+){re.escape(START_MARK)}")
_CLEAN_UP_EVERY_S = 10.0
_OWNER_ONLY = 0o600

# The agent's loop fills this in, and the threads that quote source lines read it.
_started_at: dict[Pid, float] = {}


def program_started_at(process: Pid) -> float:
    """Returns when the interpreter started, on the clock that files are stamped by.

    Without a mark it returns the start of the process, which is earlier.
    """
    return _started_at.get(process) or procfs.estimate_program_start(process)


class StartMarks:
    """Reads the marks, and looks after their files."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._known: set[str] = set()
        self._due_for_removal: set[str] = set()
        self._cleaned_up_at = time.monotonic()

    def refresh(self) -> None:
        names = set(self._runtime.names())
        for name in names - self._known:
            self._read_if_a_mark(name)
        for name in self._known - names:
            self._put_back(name)
        if time.monotonic() - self._cleaned_up_at > _CLEAN_UP_EVERY_S:
            self._clean_up()

    def _read_if_a_mark(self, name: str) -> None:
        mark = _MARK_NAME.fullmatch(name)
        if mark is None:
            return
        self._known.add(name)
        process = Pid.of_file(name)
        marked_at = int(mark["nanoseconds"]) / 1e9
        # A process that has executed Python twice has two marks, and the later one counts.
        _started_at[process] = max(_started_at.get(process, 0.0), marked_at)

    def _put_back(self, name: str) -> None:
        """Makes a lost mark again. A logout can empty the folder, and an agent that replaces this one needs it too."""
        if not Pid.of_file(name).is_alive():
            return
        with contextlib.suppress(OSError):
            descriptor = os.open(self._runtime.path / name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, _OWNER_ONLY)
            os.close(descriptor)

    def _clean_up(self) -> None:
        """Removes the marks of processes that were dead the last time, which left time to describe their faults."""
        for name in self._due_for_removal:
            self._known.discard(name)
            _started_at.pop(Pid.of_file(name), None)
            with contextlib.suppress(OSError):
                (self._runtime.path / name).unlink()
        self._due_for_removal = {name for name in self._known if not Pid.of_file(name).is_alive()}
        self._cleaned_up_at = time.monotonic()
