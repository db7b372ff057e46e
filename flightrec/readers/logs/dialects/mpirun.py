"""What Open MPI's launcher says of a rank that has died or has aborted the job."""

import re

from flightrec.readers.logs.dialects.dialect import Dialect, LogState
from flightrec.readers.logs.line import Line, Who

_LONGEST_FIRST_HALF = 400
_KILLED = re.compile(
    r"process rank (?P<rank>\d{1,7}) with PID (?P<pid>\d{1,9}) on node (?P<host>\S+)"
    r" exited on\s*signal (?P<signal>\d{1,2})"
)
_ABORTED = re.compile(r"MPI_ABORT was invoked on rank (?P<rank>\d{1,7}) in communicator MPI_COMM_WORLD")


class Mpirun(Dialect):
    keywords = ("noticed that process", "MPI_ABORT")

    def __init__(self, state: LogState) -> None:
        super().__init__(state)
        self._first_half = ""  # mpirun wraps its sentences, so one may go on in the next line.

    def read(self, line: Line) -> bool:
        if self._first_half:
            text = f"{self._first_half} {line.text}"
            self._first_half = ""
        elif line.mentions(self.keywords):
            text = line.text
        else:
            return False

        killed = _KILLED.search(text)
        aborted = _ABORTED.search(text)
        if killed:
            who = Who(line.who.file, task=int(killed["rank"]), host=killed["host"], pid=int(killed["pid"]))
            self.facts.add_exit(line, who, code=-int(killed["signal"]))
        elif "noticed that process" in line.text:
            self._first_half = line.text[:_LONGEST_FIRST_HALF]
            self.facts.known_lines += 1
        elif aborted:
            self.facts.add_exit(line, Who(line.who.file, task=int(aborted["rank"])), code=1)
        else:
            return False
        return True
