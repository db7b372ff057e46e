"""When each of the job's interpreters started, by the marks that hooks/_start.py leaves."""

import contextlib
import os
import re
import time

from flightrec.agent.processes import procfs
from flightrec.hooks import SUFFIX
from flightrec.runtime import Pid, Runtime

_MARK = re.compile(rf"\d+-\d+\.(?P<nanoseconds>\d+){re.escape(SUFFIX)}")
_CLEAR_EVERY_S = 10.0

_started_at: dict[Pid, float] = {}


def program_started_at(process: Pid) -> float:
    """On the clock that files are stamped by. Without a mark, it is the start of the process, which is earlier."""
    return _started_at.get(process) or procfs.program_started_at(process)


class Marks:
    """Reads the marks, and looks after their files."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._known: set[str] = set()
        self._of_the_dead: set[str] = set()
        self._cleared_at = time.monotonic()

    def refresh(self) -> None:
        names = set(self._runtime.names())
        for name in names - self._known:
            if mark := _MARK.fullmatch(name):
                self._known.add(name)
                process = Pid.of_file(name)
                # A process that has become Python twice has two marks.
                _started_at[process] = max(_started_at.get(process, 0.0), int(mark["nanoseconds"]) / 1e9)
        for name in self._known - names:
            self._put_back(name)
        if time.monotonic() - self._cleared_at > _CLEAR_EVERY_S:
            self._clear_away()

    def _put_back(self, name: str) -> None:
        """A logout can empty the folder, and an agent that takes this one's place needs the marks too."""
        if Pid.of_file(name).alive():
            with contextlib.suppress(OSError):
                os.close(os.open(self._runtime.path / name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))

    def _clear_away(self) -> None:
        """A dead process keeps its mark for one more round, in which its fault is described."""
        for name in self._of_the_dead:
            self._known.discard(name)
            _started_at.pop(Pid.of_file(name), None)
            with contextlib.suppress(OSError):
                (self._runtime.path / name).unlink()
        self._of_the_dead = {name for name in self._known if not Pid.of_file(name).alive()}
        self._cleared_at = time.monotonic()
