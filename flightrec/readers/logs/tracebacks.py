"""Python's tracebacks, also with their indentation lost, their start cut off, or others' lines among them."""

import re
from collections import deque
from dataclasses import dataclass, field

from msgspec.structs import replace

from flightrec.evidence.masking import masked_start
from flightrec.evidence.records import Frame, Raised
from flightrec.readers.logs.facts import Death, Ending, Facts
from flightrec.readers.logs.lines import Line, Who

KEYWORDS = (
    *("Traceback (most", '", line ', "RuntimeError", "OutOfMemoryError", "CUDA error", "terminated with the following"),
    *("DistBackendError", "DistStoreError", "DistNetworkError"),
)

_PATIENCE = 400  # Lines of others, after which a traceback that has not ended never will.
_HEADER = "Traceback (most recent call last):"
_FRAME = re.compile(r'File "(?P<file>[^"]{1,1000})", line (?P<line>\d{1,9})(?:, in (?P<function>\S{1,200})|\s*$)')
_NAME = r"(?:[A-Za-z_]\w{0,60}\.){0,8}"
_ENDINGS = (
    "Error|Exception|Interrupt|Exit|Failure|Failed|Fault|Timeout|Expired|Iteration|Empty|Full|Warning|error|timeout"
)
_EXCEPTION = re.compile(rf"\s*(?P<name>{_NAME}\w{{0,60}}?(?:{_ENDINGS}))(?:\(\w+\))?(?::\s?(?P<message>.*)|\s*)$")
_ANY_EXCEPTION = re.compile(rf"(?P<name>{_NAME}[A-Z]\w*[a-z]\w*)(?::\s?(?P<message>.*)|\s*)$")
_BEHIND_A_PREFIX = re.compile(rf"[\s\]|](?P<name>{_NAME}[A-Z]\w{{0,60}}(?:Error|Exception)): (?P<message>.*)")
_BY_ITSELF = re.compile(r"torch\.|.*(?:CUDA|NCCL|[Gg]loo|DataLoader worker|Barrier|clients joined|Socket Timeout)")
_HARMLESS = re.compile(
    r"Exception ignored|Exception in thread|--- Logging error|Task exception was never|Error in atexit"
)
_CHAINED = re.compile(r"During handling of the above exception|The above exception was the direct cause")
_GOES_ON = re.compile(r"\s*(?:nccl[A-Z]\w+|Last error|socket\w+:|NET/|Cuda failure|Connection )")
_OUTERMOST = ("<module>", "_run_module_as_main", "_bootstrap", "_wrap", "wrapper")
_SPAWNED = re.compile(r"-- Process (\d{1,7}) terminated with the following error")
_RAY_TASK = re.compile(r"ray::.{0,200}?\(pid=(?P<pid>\d{1,9}), ip=(?P<ip>[\w.:]+)")
_ONLY_REPEATS = re.compile(
    r"(?:ChildFailedError|Process(?:Exited|Raised)Exception|RayTaskError|TrainingFailedError|WorkerGroupError"
    r"|ActorDiedError|RayActorError|WorkerCrashedError|Warning)$"
)


@dataclass
class _Block:
    who: Who
    seen_at: int
    unfinished: int = 1  # Ranks with no prefix write into each other's.
    frames: deque[Frame] = field(default_factory=lambda: deque(maxlen=64))
    outermost: str = ""
    after_frame: bool = False
    indented: bool = False
    headless: bool = False
    harmless: bool = False
    cause: Death | None = None
    nested: bool = False  # It is the message of `cause`, as a DataLoader passes its worker's error on.


class Tracebacks:
    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._open: dict[Who, _Block] = {}
        self._last: dict[Who, tuple[int, Death | None]] = {}
        self._has_died: dict[Who, int] = {}  # In which attempt.
        self._next: dict[Who, tuple[int, _Block]] = {}  # What a line has said of the traceback that is to follow it.

    @property
    def in_a_block(self) -> bool:
        if self._open and self._facts.order % 64 == 0:
            self._open = {who: b for who, b in self._open.items() if self._facts.order - b.seen_at < _PATIENCE}
        return bool(self._open)

    def attribute_next(self, line: Line, who: Who) -> None:
        self._next[line.who] = line.order, _Block(who, line.order)

    def read(self, line: Line) -> bool:
        text, block = line.text, self._open.get(line.who)
        if _HEADER in text:
            self._begin(line, text.count(_HEADER))
        elif 'File "' in text and (frames := list(_FRAME.finditer(text))):
            block = block or self._begin(line, 0)
            block.frames += (Frame(f["function"] or "<module>", f["file"], int(f["line"])) for f in frames)
            block.outermost = block.outermost or block.frames[0].function
            block.after_frame, block.indented, block.seen_at = True, text.startswith(" "), line.order
        elif block is not None:
            return self._go_on(line, block)
        else:
            return self._between(line)
        return True

    def _begin(self, line: Line, headers: int) -> _Block:
        block = self._open.get(line.who)
        if block is not None and headers and line.who.rank is None and line.order - block.seen_at < 8:
            block.unfinished += headers
            return block
        at, block = self._next.pop(line.who, (0, None))
        if block is None or line.order - at > (_PATIENCE if line.who.rank is not None else 12):
            block = _Block(line.who, line.order)
        if "Original " + _HEADER in line.text:
            block.cause, block.nested = self._last.get(line.who, (0, None))[1], True
        block.unfinished, block.headless, block.seen_at = max(headers, 1), not headers, line.order
        self._open[line.who] = block
        return block

    def _go_on(self, line: Line, block: _Block) -> bool:
        text, after_frame, block.after_frame = line.text, block.after_frame, False
        if block.indented and text.startswith("    ") and line.who == block.who:
            match = None
        else:
            match = _EXCEPTION.match(text) or _BEHIND_A_PREFIX.search(text[:400])
            if (
                match is None
                and block.indented
                and block.frames
                and (line.who.rank is not None or line.order - block.seen_at < 3)
            ):
                match = _ANY_EXCEPTION.match(text)
        if match is None:
            if after_frame and block.frames:
                block.frames[-1], block.seen_at = (
                    replace(block.frames[-1], source=masked_start(text.strip(), 200)),
                    line.order,
                )
            return after_frame
        block.unfinished -= 1
        if not block.unfinished:
            del self._open[line.who]
        self._end(
            line,
            block,
            Raised(match["name"], masked_start((match["message"] or "").strip(), 2000), tuple(reversed(block.frames))),
        )
        return True

    def _between(self, line: Line) -> bool:
        text, (at, last) = line.text, self._last.get(line.who, (0, None))
        if len(text) < 20 and "Last error" not in text:
            return False
        if _HARMLESS.search(text[:200]):
            self._next[line.who] = line.order, _Block(line.who, line.order, harmless=True)
        elif _CHAINED.search(text[:200]):
            self._next[line.who] = line.order, _Block(last.who if last else line.who, line.order, cause=last)
        elif spawned := _SPAWNED.search(text[:200]):
            self.attribute_next(line, line.who._replace(local=int(spawned[1])))
            self._facts.first_ranks.setdefault(line.who.place, 0)
        elif (
            last is not None and line.order - at < 8 and _GOES_ON.match(text) and len(last.exceptions[0].message) < 2000
        ):
            raised = last.exceptions[0]
            last.exceptions = (
                replace(raised, message=f"{raised.message}\n{masked_start(text.strip(), 500)}"),
                *last.exceptions[1:],
            )
        elif "Error" in text and (match := _EXCEPTION.match(text)) and _BY_ITSELF.match(text.strip()[:600]):
            self._end(
                line,
                _Block(line.who, line.order, headless=True),
                Raised(match["name"], masked_start(match["message"] or "", 2000)),
            )
        else:
            return False
        return True

    def _end(self, line: Line, block: _Block, raised: Raised) -> None:
        facts, cause = self._facts, block.cause
        self._last[line.who] = line.order, None
        facts.known_lines += 1
        if cause is not None and block.nested:
            cause.exceptions = (
                replace(raised, message=f"{raised.message} (in a DataLoader worker)"),
                *cause.exceptions[:3],
            )
            return
        if task := _RAY_TASK.search(raised.message):
            self.attribute_next(line, line.who._replace(pid=int(task["pid"]), host=task["ip"]))
        launcher = any(
            "/distributed/run.py" in frame.file or "/commands/launch.py" in frame.file for frame in raised.frames
        )
        if raised.name.endswith(("SignalException", "KeyboardInterrupt")):
            facts.add(
                Ending(line, line.who, "Ctrl-C" if "Keyboard" in raised.name else "a signal"), ("ending", raised.name)
            )
        elif not (block.harmless or _ONLY_REPEATS.search(raised.name) or (launcher and "CalledProcess" in raised.name)):
            chain = cause.exceptions[:3] if cause else ()
            if cause is not None:
                facts.events.pop(("raised", cause.line.order), None)  # It is no death of its own.
            # torch puts `[rankN]:` before a traceback only if it ends the process.
            certain = not launcher and (line.who.rank is not None or block.who != line.who)
            death = Death(line, block.who, exceptions=(raised, *chain), certain=certain)
            death.steps_before, death.hearsay = facts.steps_in[line.stream], launcher
            death.from_the_top = block.headless or block.outermost in _OUTERMOST
            if certain and facts.closed and self._has_died.get(line.who) == sum(facts.attempts.values()) and not chain:
                facts.begin_again(line.who)  # A process dies once, so this is its successor.
            if line.who.rank is not None:
                self._has_died[line.who] = sum(facts.attempts.values())
            facts.add(death, ("raised", line.order))
            self._last[line.who] = line.order, death
