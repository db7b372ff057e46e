"""What Ray says of a worker that has died."""

import re

from flightrec.readers.logs.dialects.dialect import LauncherDialect
from flightrec.readers.logs.line import Line, Who

_WORKER_DIED = re.compile(r"A worker died.{0,600}?Worker IP address: (?P<host>\S+).{0,60}?Worker PID: (?P<pid>\d{1,9})")


class Ray(LauncherDialect):
    keywords = ("A worker died",)

    def read_report(self, line: Line) -> bool:
        died = _WORKER_DIED.search(line.text)
        if died is None:
            return False
        # The line goes on with possible causes, but they are the same for every death.
        worker = Who(line.who.file, host=died["host"], pid=int(died["pid"]))
        self.facts.add_exit(line, worker, code=1)
        return True
