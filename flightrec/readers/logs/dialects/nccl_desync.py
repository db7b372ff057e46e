"""The report that torch prints after a timeout under `TORCH_NCCL_DESYNC_DEBUG`."""

import re

from flightrec.readers.logs.dialects.dialect import Dialect
from flightrec.readers.logs.events import Absence
from flightrec.readers.logs.line import Line, ranks_listed_in

_FINDING = re.compile(
    r"\[(?P<ranks>[\d, ]+)\] (?:joined but didn't finish collective #(?P<joined>\d{1,18})"
    r"|finished collective #\d+, but didn't join collective #(?P<not_joined>\d{1,18})"
    r"|are the lagging ranks)"
)


class NcclDesync(Dialect):
    keywords = ("collective #", "lagging ranks")
    reads_joined_lines = True

    def read(self, line: Line) -> bool:
        if "collective #" in line.text or "lagging ranks" in line.text:
            for finding in _FINDING.finditer(line.text):
                self._add_finding(line, finding)
        # The line may also be the message of an exception.
        return False

    def _add_finding(self, line: Line, finding: re.Match[str]) -> None:
        absence = Absence(line, line.who)
        number = finding["joined"] or finding["not_joined"]
        if number:
            # The report counts one ahead of the watchdog.
            absence.seq = max(1, int(number) - 1)
        if finding["joined"]:
            absence.present = ranks_listed_in(finding["ranks"])
        else:
            absence.absent = ranks_listed_in(finding["ranks"])
        self.facts.add(absence, ("desync", finding[0]))
