"""The errors that NVIDIA's driver writes to the kernel's log."""

import re

from flightrec.evidence.records import Raised
from flightrec.readers.logs.dialects.dialect import Dialect
from flightrec.readers.logs.events import Death
from flightrec.readers.logs.line import Line

_XID = re.compile(r"NVRM: Xid \([^)]*\): (?P<number>\d+),(?: pid='?(?P<pid>\d{1,9}))?")
# The driver reports these when it cleans up after a process that was killed.
_FOLLOW_A_KILL = ("43", "45")


class Xid(Dialect):
    keywords = ("NVRM: Xid",)
    reads_joined_lines = True

    def read(self, line: Line) -> bool:
        if "Xid" not in line.text:
            return False
        xid = _XID.search(line.text)
        if xid is None:
            return False

        self.facts.add_remark(line)
        if not xid["pid"] or xid["number"] in _FOLLOW_A_KILL:
            return True
        # The kernel's log goes back for days, so only a rank's pid ties a line to this job.
        pid = int(xid["pid"])
        if self.facts.is_pid_of_a_rank(pid):
            who = line.who._replace(pid=pid)
            raised = Raised(f"Xid {xid['number']}", "its GPU reported it")
            self.facts.add(Death(line, who, exceptions=(raised,)), ("xid", who))
        return True
