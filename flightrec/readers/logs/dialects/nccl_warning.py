"""The warnings of the NCCL library itself."""

import re

from flightrec.evidence.masking import masked_start
from flightrec.evidence.records import Raised
from flightrec.evidence.signatures import is_device_error
from flightrec.readers.logs.dialects.dialect import Dialect
from flightrec.readers.logs.events import Death
from flightrec.readers.logs.line import Line

_LONGEST_MESSAGE = 300
_WARNING = re.compile(r"(?P<host>[\w.-]{1,100}):(?P<pid>\d{1,9}):\d+ \[\d+\].{0,200}? NCCL WARN (?P<message>.+)")


class NcclWarning(Dialect):
    keywords = ("NCCL WARN",)
    reads_joined_lines = True

    def read(self, line: Line) -> bool:
        if "NCCL WARN" not in line.text:
            return False
        warning = _WARNING.search(line.text)
        if warning is None:
            return False

        message = warning["message"]
        is_about_own_device = is_device_error(message) and "peer" not in message
        if not is_about_own_device:
            self.facts.add_remark(line)
            return True

        who = line.who._replace(host=warning["host"], pid=int(warning["pid"]))
        death = Death(
            line,
            who,
            exceptions=(Raised("an NCCL error", masked_start(message, _LONGEST_MESSAGE)),),
            certain=False,
            steps_before=self.facts.steps_before(line),
        )
        self.facts.add(death, ("warning", who))
        return True
