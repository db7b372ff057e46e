"""Stacks that somebody took of a living process: py-spy's, faulthandler's and gdb's."""

import re
import sys

from msgspec.structs import replace

from flightrec.evidence.records import Frame, ThreadStack
from flightrec.readers.logs.facts import Death, Facts, StackDump
from flightrec.readers.logs.lines import Line, Who

KEYWORDS = ("Python v", "most recent call first", "(gdb)", "(LWP ", "#0  ", "Timeout (")

_PATIENCE = 40
_MOST_THREADS = 512
_MOST_FRAMES = 200
_SPY_PROCESS = re.compile(r"^\s*Process (?P<pid>\d{1,9}): \S")
_SPY_THREAD = re.compile(
    r'^\s*Thread (?P<id>0x[0-9A-Fa-f]+|\d{1,9}) \((?P<state>active|idle)[^)]*\)(?:: "(?P<name>.*)")?'
)
_SPY_FRAME = re.compile(r"^\s*(?P<function>\S.{0,500}?) \((?P<file>[^\s():]{1,500})(?::(?P<line>\d{1,9}))?\)$")
_HANDLER_THREAD = re.compile(r"(?:Current thread|Thread) 0x[0-9a-f]+ .{0,60}?\(most recent call first\)")
_HANDLER_FRAME = re.compile(r'File "(?P<file>[^"]{1,1000})", line (?P<line>\d{1,9}) in (?P<function>\S{1,200})$')
_GDB_THREAD = re.compile(r"^\s*Thread [\d.]+ \(.{0,60}?LWP (?P<id>\d{1,9})\)")
_GDB_PROCESS = re.compile(r"Attaching to (?:program: .{0,300}, )?process (?P<pid>\d{1,9})")
_GDB_FRAME = re.compile(r"^\s*#(?P<depth>\d{1,5}) +(?:0x[0-9a-f]+ in )?(?P<function>[^\s(].{0,2000}?) \(")
_GDB_LIBRARY = re.compile(r"(?:^|\s)from (?P<library>/\S+)$")
_GDB_SIGNAL = re.compile(r"(?:received|terminated with) signal (?P<name>SIG(?:SEGV|ABRT|BUS|FPE|ILL)),")
_PAGER = re.compile(r"-+Type <\w+> .{0,80}?-{2,}")
_PACKAGES = (
    "torch",
    "deepspeed",
    "transformers",
    "accelerate",
    "jax",
    "ray",
    "numpy",
    "requests",
    "urllib3",
    "datasets",
)


class StackDumps:
    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._open: dict[Who, StackDump] = {}
        self._pids: dict[Who, int] = {}
        self._crashed: dict[Who, Death] = {}
        self._seen_at = -_PATIENCE

    @property
    def in_a_block(self) -> bool:
        return self._facts.order - self._seen_at < _PATIENCE

    def read(self, line: Line) -> bool:
        text = _PAGER.sub("", line.text) if "Type <" in line.text else line.text
        if self._heading(line, text) or self._frame(line, text):
            self._seen_at = line.order
            return True
        return False

    def _heading(self, line: Line, text: str) -> bool:
        if "rocess " in text and (match := _SPY_PROCESS.match(text) or _GDB_PROCESS.search(text)):
            self._pids[line.who] = int(match["pid"])
            self._open.pop(line.who, None)
        elif "signal SIG" in text and (match := _GDB_SIGNAL.search(text)):
            self._crashed[line.who] = Death(line, line.who._replace(pid=self._pids.get(line.who, 0)), match["name"])
            self._facts.add(self._crashed[line.who])
        elif text.startswith("Timeout (") and text.endswith(")!"):
            self._open.pop(line.who, None)
        elif "hread " not in text:
            return False
        elif match := _SPY_THREAD.match(text):
            self._thread(line, "py-spy", int(match["id"]) if match["id"].isdecimal() else 0, match["name"] or "")
        elif match := _GDB_THREAD.match(text):
            self._thread(line, "gdb", int(match["id"]), "")
        elif _HANDLER_THREAD.search(text):
            self._thread(line, "faulthandler", 0, "")
        else:
            return False
        return True

    def _thread(self, line: Line, tool: str, tid: int, name: str) -> StackDump:
        dump = self._open.get(line.who)
        # faulthandler names no process, and ends with the main thread.
        ended = (
            tool == "faulthandler"
            and dump is not None
            and any(f.function == "<module>" for f in dump.threads[-1].frames[-1:])
        )
        if dump is None or dump.tool != tool or ended or not self.in_a_block:
            who = line.who._replace(pid=self._pids.pop(line.who, line.who.pid))
            dump = self._open[line.who] = StackDump(line, who, tool)
            self._facts.add(dump)
        dump.threads[_MOST_THREADS:] = []
        dump.threads.append(ThreadStack(tid, name))
        return dump

    def _frame(self, line: Line, text: str) -> bool:
        dump = self._open.get(line.who) if self.in_a_block else None
        if "#" in text and (match := _GDB_FRAME.match(text)):
            if match["depth"] == "0" and (dump is None or dump.tool != "gdb" or dump.threads[-1].frames):
                dump = self._thread(line, "gdb", 0, "")
            library = _GDB_LIBRARY.search(text)
            frame = Frame(match["function"][:600], native=True, library=library["library"] if library else "")
            if (crashed := self._crashed.get(line.who)) and dump and len(dump.threads) == 1:
                crashed.frames[_MOST_FRAMES:] = [frame]
        elif dump is None:
            return False
        elif dump.tool == "gdb" and dump.threads[-1].frames and (library := _GDB_LIBRARY.search(text)):
            *inner, last = dump.threads[-1].frames  # It was wrapped.
            dump.threads[-1] = replace(dump.threads[-1], frames=(*inner, replace(last, library=library["library"])))
            return True
        elif dump.tool != "gdb" and (match := (_SPY_FRAME if dump.tool == "py-spy" else _HANDLER_FRAME).search(text)):
            frame = _frame_of(match["function"], match["file"], int(match["line"] or 0))
        else:
            return False
        if dump is not None and len(dump.threads[-1].frames) < _MOST_FRAMES:
            dump.threads[-1] = replace(dump.threads[-1], frames=(*dump.threads[-1].frames, frame))
        return dump is not None


def _frame_of(function: str, file: str, line: int) -> Frame:
    """py-spy leaves out the folder that a module was imported from, which is what tells the user's from the rest."""
    if not file.endswith((".py", ">")):
        return Frame(function, native=True, library=file)
    top = file.partition("/")[0].removesuffix(".py")
    folder = "/site-packages/" if top in _PACKAGES else "/lib/python3/" if top in sys.stdlib_module_names else ""
    return Frame(function, folder + file, line)
