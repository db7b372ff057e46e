"""gdb's backtraces, of a living process or of one that has crashed."""

import re

from msgspec.structs import replace

from flightrec.evidence.records import Frame
from flightrec.readers.logs.dialects.dialect import Dialect, LogState
from flightrec.readers.logs.events import Death, StackDump
from flightrec.readers.logs.line import Line, Who
from flightrec.readers.logs.open_stack_dumps import MOST_FRAMES

_TOOL = "gdb"
_LONGEST_FUNCTION = 600
_PAGER_PROMPT = re.compile(r"-+Type <\w+> .{0,80}?-{2,}")
_PROCESS = re.compile(r"Attaching to (?:program: .{0,300}, )?process (?P<pid>\d{1,9})")
_SIGNAL = re.compile(r"(?:received|terminated with) signal (?P<name>SIG(?:SEGV|ABRT|BUS|FPE|ILL)),")
_THREAD = re.compile(r"\s*Thread [\d.]+ \(.{0,60}?LWP (?P<tid>\d{1,9})\)")
_FRAME = re.compile(r"\s*#(?P<depth>\d{1,5}) +(?:0x[0-9a-f]+ in )?(?P<function>[^\s(].{0,2000}?) \(")
_LIBRARY = re.compile(r"(?:^|\s)from (?P<path>/\S+)$")


class Gdb(Dialect):
    keywords = ("(gdb)", "(LWP ", "#0  ")

    def __init__(self, state: LogState) -> None:
        super().__init__(state)
        self._dumps = state.stack_dumps
        self._deaths: dict[Who, Death] = {}  # By writer.

    @property
    def in_a_block(self) -> bool:
        return self._dumps.expects_more

    def read(self, line: Line) -> bool:
        text = line.text
        if "Type <" in text:
            text = _PAGER_PROMPT.sub("", text)
        if "Attaching to " in text and self._read_process(line, text):
            return True
        if "signal SIG" in text and self._read_signal(line, text):
            return True
        if "LWP " in text and self._read_thread(line, text):
            return True
        if "#" in text and self._read_frame(line, text):
            return True
        return "from /" in text and self._read_wrapped_library(line, text)

    def _read_process(self, line: Line, text: str) -> bool:
        process = _PROCESS.search(text)
        if process is None:
            return False
        self._dumps.announce_process(line, int(process["pid"]))
        return True

    def _read_signal(self, line: Line, text: str) -> bool:
        signal = _SIGNAL.search(text)
        if signal is None:
            return False
        who = line.who._replace(pid=self._dumps.announced_pid(line))
        death = Death(line, who, signal=signal["name"])
        self._deaths[line.who] = death
        self.facts.add(death)
        self._dumps.keep_open(line)
        return True

    def _read_thread(self, line: Line, text: str) -> bool:
        thread = _THREAD.match(text)
        if thread is None:
            return False
        self._dumps.add_thread(line, _TOOL, int(thread["tid"]))
        return True

    def _read_frame(self, line: Line, text: str) -> bool:
        found = _FRAME.match(text)
        if found is None:
            return False
        dump = self._dumps.find(line)
        # A plain `bt` prints no heading for its thread.
        if found["depth"] == "0" and not _awaits_first_frame(dump):
            dump = self._dumps.add_thread(line, _TOOL)
        if dump is None:
            return False

        frame = Frame(found["function"][:_LONGEST_FUNCTION], native=True, library=_library_in(text))
        self._dumps.add_frame(line, dump, frame)
        # After a signal, the first backtrace is that of the thread that got it.
        death = self._deaths.get(line.who)
        if death is not None and len(dump.threads) == 1:
            del death.frames[MOST_FRAMES:]
            death.frames.append(frame)
        return True

    def _read_wrapped_library(self, line: Line, text: str) -> bool:
        """Reads the end of a frame that was too long for one line."""
        dump = self._dumps.find(line)
        library = _library_in(text)
        if dump is None or dump.tool != _TOOL or not library:
            return False
        thread = dump.threads[-1]
        if not thread.frames:
            return False
        *earlier, last = thread.frames
        dump.threads[-1] = replace(thread, frames=(*earlier, replace(last, library=library)))
        self._dumps.keep_open(line)
        return True


def _awaits_first_frame(dump: StackDump | None) -> bool:
    return dump is not None and dump.tool == _TOOL and not dump.threads[-1].frames


def _library_in(text: str) -> str:
    library = _LIBRARY.search(text)
    return library["path"] if library else ""
