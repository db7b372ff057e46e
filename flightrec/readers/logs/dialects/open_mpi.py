"""The first line that Open MPI's signal handler prints."""

import re

from flightrec.readers.logs.dialects.crash_details import read_detail, tagged_process
from flightrec.readers.logs.dialects.dialect import Dialect
from flightrec.readers.logs.line import Line
from flightrec.readers.logs.signals import signal_numbered

_SIGNAL = re.compile(r"\] Signal: .{0,40}\((?P<number>\d{1,2})\)")


class OpenMpi(Dialect):
    keywords = ("received signal",)
    reads_joined_lines = True

    def read(self, line: Line) -> bool:
        if "] Signal: " not in line.text:
            return False
        who = tagged_process(line)
        signal = _SIGNAL.search(line.text)
        if who is None or signal is None:
            return False
        crash = self.state.crashes.begin(line, who, signal_numbered(int(signal["number"])))
        read_detail(line.text, crash)
        return True
