"""A line of a log: who wrote it, by the prefixes on it, and what it says under them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from flightrec.evidence.masking import masked_start
from flightrec.evidence.records import Quote

_LONGEST_QUOTE = 320
_ESCAPES = re.compile(
    r"(?:\x1b|\\x1b|\\033|#033|\^\[|␛|\ufffd)\[[0-9;?]{0,20}[A-Za-z]|\[\d{1,2}(?:;\d{1,3}){0,4}m|[\0\ufeff]"
)
_PREFIX = re.compile(
    r"""\s{0,12}(?:
      \[rank(?P<rank>\d{1,7})\]:
    | \[[a-z_]{3,20}(?P<local>\d{1,4})\]:
    | \[[\w@.-]{1,60},(?P<mpi>\d{1,7})\]\s?<std(?:err|out)>:
    | \([^()]{0,80}?pid=(?P<pid>\d{1,9})(?:,\ ip=(?P<ip>[\w.:]{1,60}))?[^()]{0,80}\)
    | \[pod/(?P<pod>[^/\]]{1,100})/[^\]]{0,100}\]
    | (?P<time>\d{4}-\d\d-\d\dT[\d:.]{8,20}(?:Z|[+-]\d\d:\d\d))(?:\ std(?:err|out)\ [FP])?(?=\s|$)
    | \[?(?P<stamp>(?:\d{4}[-/]\d\d[-/]\d\d[\ T])?\d\d:\d\d:\d\d(?:[.,]\d{1,9})?)\]?(?=\s|$)
    | (?P<task>\d{1,6}):(?=\s|$)
    | (?!rank|step|epoch|iter)(?P<host>[a-z][a-z_.-]{0,40}\d[\w.-]{0,60}|\d{1,3}(?:\.\d{1,3}){3}):(?=\s|$)
    | (?!srun|slurm|error|traceback|what)(?P<name>[a-z][a-z.-]{1,40}):(?=\ (?:\[rank\d|\[20\d\d-|Traceback\ \())
    | (?P<service>[a-z][\w.-]{0,60}\d)\ {1,30}\|
    | >(?=\s)
    )\ ?""",
    re.VERBOSE,
)
_GLUED = re.compile(r"(?=\[(?:rank|default)\d{1,7}\]:)")
_NAMED = re.compile(
    r"(?:^|/)attempt_\d+/(?P<local>\d{1,4})/[^/]+$"
    r"|(?<![a-z])(?<!local.)(?<!node.)rank[_.-]?(?P<task>\d{1,6})(?:\.[a-z.]{1,12}|/std(?:err|out)[a-z.]{0,8})?$"
)
_BAR = re.compile(r"[^|]{0,100}\d%\|[^|]{0,300}\| *\d+/\d+ \[[^\[\]]{1,300}\]")
_REPEATED = re.compile(r"\[repeated (\d{1,7})x across cluster\]")


class Who(NamedTuple):
    """Any of these may be unknown. A task is one rank, or a whole node."""

    file: str
    task: int | None = None
    host: str = ""
    pid: int = 0
    local: int | None = None
    rank: int | None = None

    @property
    def place(self) -> tuple[str, int | None, str]:
        """Whatever has one launcher."""
        return self.file, self.task, self.host


@dataclass(slots=True)
class Line:
    who: Who
    text: str
    number: int
    order: int = 0  # Across all files.
    time: str = ""  # From a prefix.
    by_pod: bool = False  # The file may have one pod's lines after another's.

    @property
    def stream(self) -> tuple[str, str]:
        """Only lines of one stream are in the order of time."""
        return self.who.file, self.who.host if self.by_pod else ""

    def follows(self, other: "Line") -> bool:
        return self.stream == other.stream and self.order > other.order

    @property
    def folded(self) -> int:
        """How many others like it Ray has hidden."""
        return int(match[1]) - 1 if (match := _REPEATED.search(self.text)) else 0

    def quote(self, rank: int | None = None) -> Quote:
        text = masked_start(self.text.strip(), _LONGEST_QUOTE + 1)
        return Quote(self.who.file, self.number, text[:_LONGEST_QUOTE] + "…" * (len(text) > _LONGEST_QUOTE), rank)


class Splitter:
    def __init__(self, file: str) -> None:
        # Lines with no prefix are of the rank that their file is named after.
        named = _NAMED.search(file)
        local = int(named["local"]) if named and named["local"] else None
        self._nobody = Who(file)
        self._owner = Who(file, int(named["task"]) if named and named["task"] else None, local=local)
        self.task = self._owner.task
        self._names: set[str] = set()  # Of hosts that do not look like one, and have been seen to be.

    def lines(self, raw: str, number: int) -> Iterator[Line]:
        """More than one where a process has written into the middle of another's line."""
        line = self._unwrapped(Line(self._nobody, _ESCAPES.sub("", raw).replace("\xa0", " ").rstrip(), number))
        line.who = self._owner if line.who is self._nobody else line.who
        if "%|" in line.text and (bar := _BAR.match(line.text)) and bar.end() < len(line.text):
            yield Line(line.who, bar[0], number, 0, line.time, line.by_pod)
            line.who = self._nobody if _PREFIX.match(line.text, bar.end()) and line.who is self._owner else line.who
            line.text = line.text[bar.end() :]
            line = self._unwrapped(line)
        first, *rest = _GLUED.split(line.text) if "]:" in line.text else [line.text]
        yield Line(line.who, first, number, 0, line.time, line.by_pod) if rest else line
        who = line.who._replace(rank=None, local=None)
        for piece in rest[:64]:
            glued = self._unwrapped(Line(who, piece, number, 0, line.time, line.by_pod))
            who = line.who._replace(rank=None, local=None) if glued.text else glued.who
            yield glued

    def _unwrapped(self, line: Line) -> Line:
        name, colon, rest = line.text.partition(": ")
        if colon and name in self._names:
            line.who, line.text = line.who._replace(host=name), rest
        for _ in range(8):
            if (match := _PREFIX.match(line.text)) is None:
                break
            kind, who = match.lastgroup, line.who
            inside = who.rank is not None or who.local is not None or who.pid
            if kind in ("task", "host", "name", "service") and (inside or (kind == "task" and who.task is not None)):
                break
            line.text = line.text[match.end() :]
            if kind in ("time", "stamp"):
                line.time = line.time if kind == "stamp" and " " not in match[kind] else match[kind]
                line.by_pod |= kind == "time"
            elif kind in ("rank", "local"):
                line.who = who._replace(**{kind: int(match[kind])})  # type: ignore[arg-type]
            elif kind in ("task", "mpi"):
                line.who = who._replace(task=int(match[kind]))
            elif kind in ("pid", "ip"):
                line.who = who._replace(pid=int(match["pid"]), host=match["ip"] or who.host)
            elif kind is not None:
                line.who = who._replace(host=who.host or match[kind])
                line.by_pod |= kind == "pod"
                self._names.update([match[kind]] if kind == "name" and len(self._names) < 4096 else [])
        return line
