"""What the C++ runtime prints when an exception that nobody catches aborts the process."""

import re

from flightrec.evidence.masking import masked_end
from flightrec.readers.logs.dialects.crash_details import CrashDetails, tagged_process
from flightrec.readers.logs.dialects.dialect import Dialect, LogState
from flightrec.readers.logs.line import Line

_LONGEST_MESSAGE = 200
_TERMINATE = re.compile(r"terminate called (?:after throwing an instance of|without an active)")


class CppAbort(Dialect):
    """Reads the first line, which names the exception."""

    keywords = ("terminate called",)
    reads_joined_lines = True

    def read(self, line: Line) -> bool:
        if "terminate called" not in line.text or not _TERMINATE.search(line.text):
            return False
        crash = self.state.crashes.begin(line, tagged_process(line) or line.who, "SIGABRT")
        crash.death.last_words.append(masked_end(line.text, _LONGEST_MESSAGE))
        return True


class CppExceptionMessage(Dialect):
    """Adds the `what():` line to its abort, and leaves it for the dialect of the library that threw."""

    keywords = ()

    def __init__(self, state: LogState) -> None:
        super().__init__(state)
        self._abort = CppAbort(state)
        self._details = CrashDetails(state)

    def read(self, line: Line) -> bool:
        if "what():" not in line.text:
            return False
        # A paste may have put both lines into one.
        is_first_line_too = self._abort.read(line)
        if not is_first_line_too:
            self._details.read(line)
        return False
