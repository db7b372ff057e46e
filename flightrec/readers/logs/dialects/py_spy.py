"""The output of `py-spy dump`."""

import re

from flightrec.readers.logs.dialects.dialect import Dialect
from flightrec.readers.logs.line import Line
from flightrec.readers.logs.printed_frames import make_frame

_TOOL = "py-spy"
_PROCESS = re.compile(r"\s*Process (?P<pid>\d{1,9}): \S")
_THREAD = re.compile(r'\s*Thread (?P<id>0x[0-9A-Fa-f]+|\d{1,9}) \((?:active|idle)[^)]*\)(?:: "(?P<name>.*)")?')
_FRAME = re.compile(r"\s*(?P<function>\S.{0,500}?) \((?P<file>[^\s():]{1,500})(?::(?P<line>\d{1,9}))?\)$")


class PySpy(Dialect):
    keywords = ("Python v",)

    @property
    def in_a_block(self) -> bool:
        return self.state.stack_dumps.expects_more

    def read(self, line: Line) -> bool:
        if "Process " in line.text and self._read_process(line):
            return True
        if "Thread " in line.text and self._read_thread(line):
            return True
        return self._read_frame(line)

    def _read_process(self, line: Line) -> bool:
        process = _PROCESS.match(line.text)
        if process is None:
            return False
        self.state.stack_dumps.announce_process(line, int(process["pid"]))
        return True

    def _read_thread(self, line: Line) -> bool:
        thread = _THREAD.match(line.text)
        if thread is None:
            return False
        # An id in hexadecimal is pthread's, and not the kernel's.
        tid = int(thread["id"]) if thread["id"].isdecimal() else 0
        self.state.stack_dumps.add_thread(line, _TOOL, tid, thread["name"] or "")
        return True

    def _read_frame(self, line: Line) -> bool:
        dump = self.state.stack_dumps.find(line)
        if dump is None or dump.tool != _TOOL:
            return False
        found = _FRAME.match(line.text)
        if found is None:
            return False
        frame = make_frame(found["function"], found["file"], int(found["line"] or 0))
        self.state.stack_dumps.add_frame(line, dump, frame)
        return True
