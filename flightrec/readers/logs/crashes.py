"""What a process prints as a signal kills it: UCX, Open MPI, Ray, faulthandler and the C++ runtime."""

import re
import signal

from flightrec.evidence.masking import masked_end, masked_start
from flightrec.evidence.records import Frame
from flightrec.readers.logs.facts import Death, Facts
from flightrec.readers.logs.lines import Line, Who

KEYWORDS = (
    *("Caught signal", "==== backtrace", "received signal", "received at time=", "Fatal Python error", "Fatal: "),
    *("terminate called", "retry count exceeded", "UCX  ERROR", "(core dumped)"),
)
SIGNALS = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Floating point exception": "SIGFPE",
    "Floating-point exception": "SIGFPE",
    "Illegal instruction": "SIGILL",
    "Killed": "SIGKILL",
    "Terminated": "SIGTERM",
}

_PATIENCE = 300
_TAG = re.compile(r"\[(?P<host>[\w.-]{1,100}) *:(?P<pid>\d{1,9}) *(?::\d+ *){0,2}\]")
_CAUGHT = re.compile(r"Caught signal (?P<number>\d{1,2}) \(.*\)|\] Signal: .{0,40}\((?P<mpi>\d{1,2})\)")
_ADDRESS = re.compile(r"at address:? (?:0x(?P<hex>[0-9a-f]{1,16})\)?$|\(nil\))")
_FATAL = re.compile(r"\w+\.c:\d+ +(?:Fatal: |.*retry count exceeded|Assertion)")
_ABSEIL = re.compile(
    r"(?:\[[^\]]{0,40} [EF] (?P<pid>\d{1,9}) \d+\].{0,40})?\*\*\* (?P<name>SIG[A-Z]+) received at time="
)
_PYTHON = re.compile(r"Fatal Python error: (?P<what>[A-Z][\w -]+)")
_TERMINATE = re.compile(r"terminate called (?:after throwing an instance of|without an active)")
_NATIVE = re.compile(
    r"(?:^\s*\d{1,3} +|\[ ?\d{1,3}\] ?)(?P<library>[^\s(]{1,400})"
    r"\((?P<symbol>[^()+]{0,400})(?:\+0x[0-9a-f]+)?\) ?\[0x[0-9a-f]+\]"
    r"|^\s*\d{1,3} 0x[0-9a-f]+ (?P<named>[\w:]{1,400})\(\)"
    r"|@\s+0x[0-9a-f]+\s+(?:\(unknown\)|\d+)\s+(?P<abseil>\S.{0,300})"
)
_PYTHON_FRAME = re.compile(r'File "(?P<file>[^"]{1,1000})", line (?P<line>\d{1,9}) in (?P<function>\S{1,200})')
_HANDLING = re.compile(r"^(?:ucs_(?:handle_error|debug|fatal_error|log_)|gsignal|raise$|abort$|pthread_kill)")


def signal_named(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"


class Crashes:
    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._dying: dict[Who, Death] = {}  # By the prefixes on its lines: the latest to have begun.
        self._listing: dict[Who, str] = {}  # Which frames the next lines are.
        self._seen_at = -_PATIENCE

    @property
    def in_a_block(self) -> bool:
        return self._facts.order - self._seen_at < _PATIENCE // 10

    def read(self, line: Line) -> bool:
        death = self._dying.get(line.who)
        if death is not None and line.order - self._seen_at > _PATIENCE:
            death = None
        if self._begins(line, death) or (death is not None and self._goes_on(line, death)):
            self._seen_at = line.order
            return True
        return False

    def _begins(self, line: Line, latest: Death | None) -> bool:
        text, who = line.text, line.who
        if tag := _TAG.search(text) if "]" in text else None:
            who = who._replace(host=tag["host"], pid=int(tag["pid"]))
        if tag and (caught := _CAUGHT.search(text)):
            death = self._death(line, who, signal_named(int(caught["number"] or caught["mpi"])))
            self._goes_on(line, death)
        elif tag and _FATAL.search(text):
            self._death(line, who, "SIGABRT").words.append(masked_end(text, 300))
        elif tag and "UCX" in text and "ERROR" in text:
            self._facts.remark(line)
        elif "*** SIG" in text and (abseil := _ABSEIL.search(text)):
            if latest is not None and abseil["pid"] and not latest.who.pid:  # Ray prints it twice, once with the pid.
                latest.who, self._listing[line.who] = latest.who._replace(pid=int(abseil["pid"])), ""
            elif abseil["name"] != "SIGTERM":
                self._death(line, who._replace(pid=who.pid or int(abseil["pid"] or 0)), abseil["name"])
        elif "Fatal Python" in text and (fatal := _PYTHON.search(text)):
            name = next((name for words, name in SIGNALS.items() if fatal["what"].startswith(words)), "SIGABRT")
            fresh = latest is None or any(not frame.native for frame in latest.frames)
            self._death(line, who, name) if fresh else None
            self._listing[line.who] = ""
        elif "terminate called" in text and _TERMINATE.search(text):
            self._death(line, who, "SIGABRT").words.append(masked_end(text, 200))
        else:
            return False
        return True

    def _death(self, line: Line, who: Who, name: str) -> Death:
        key = ("signal", who, 0 if who.pid or who.rank is not None else line.order)
        if not isinstance(death := self._facts.events.get(key), Death):
            self._facts.add(death := Death(line, who, name), key)
        self._dying[line.who], self._listing[line.who] = death, "" if death.frames else "native"
        return death

    def _goes_on(self, line: Line, death: Death) -> bool:
        text, listing = line.text, self._listing.get(line.who)
        if death.address is None and (address := _ADDRESS.search(text)):
            death.address = int(address["hex"] or "0", 16)
        elif "what():" in text:
            death.words[1:] = [masked_start(text.strip(), 600)]
        elif "most recent call first" in text and "Exception raised" not in text:
            own = "Current thread" in text or "Stack (" in text
            self._listing[line.who] = "python" if own and all(frame.native for frame in death.frames) else ""
        elif match := _PYTHON_FRAME.search(text):
            if listing == "python" and len(death.frames) < 200:
                death.frames.append(Frame(match["function"], match["file"], int(match["line"])))
        elif match := _NATIVE.search(text):
            name = (match["symbol"] or match["named"] or match["abseil"] or "??").replace("(unknown)", "??")
            library = match["library"] or ""
            handling = _HANDLING.search(name) or (
                name == "??" and re.search("libucs|libc[.-]|libpthread|_crash", library)
            )
            if listing == "native" and len(death.frames) < 100 and (death.frames or not handling):
                death.frames.append(Frame(name, native=True, library=library))
        elif text.startswith("=====") or "End of error message" in text:
            self._listing[line.who] = ""
        else:
            return False
        return True
