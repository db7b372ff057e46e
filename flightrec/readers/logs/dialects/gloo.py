"""The error of Gloo's monitored barrier, which lists the absent ranks. Its other errors are read as tracebacks."""

import re

from flightrec.readers.logs.dialects.dialect import Dialect
from flightrec.readers.logs.events import Absence
from flightrec.readers.logs.line import Line, ranks_listed_in

_FAILED_TO_PASS = re.compile(r"Ranks? (?P<ranks>\d[\d, ]*) failed to pass monitoredBarrier")


class Gloo(Dialect):
    keywords = ("monitoredBarrier",)
    reads_joined_lines = True

    def read(self, line: Line) -> bool:
        if "monitoredBarrier" not in line.text:
            return False
        # The numbers count within the group, whose rank 0 reports. From any other global rank they would mislead.
        may_be_default_group = line.who.rank in (0, None)
        failed = _FAILED_TO_PASS.search(line.text)
        if failed and may_be_default_group:
            absent = ranks_listed_in(failed["ranks"])
            absence = Absence(line, line.who, op="monitored_barrier", absent=absent, present={0})
            self.facts.add(absence, ("monitored", failed[0]))
        # The line is also the message of an exception.
        return False
