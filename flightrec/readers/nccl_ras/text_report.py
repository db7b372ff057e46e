"""Reads a RAS report in text, which lists only the members that stand out."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from flightrec.evidence.records import Communicator, Member

_NEW_POLL = re.compile(r"^\s*Communicators\.\.\.", re.MULTILINE)
_JOB_SUMMARY = re.compile(r"\(total\)\s+\(total\)\s+(?:\S+ +){4}(?P<gpus>\d{1,9})")
# A row of the table stands for a set of similar communicators.
_TABLE_HEADER = re.compile(r"in group\s+per comm\s+per node")
_TABLE_ROW = re.compile(r"(?P<row>\d{1,6}) +\d+ +\d+ +[\d-]+ +(?P<size>\d{1,9}) +\d+ +[A-Z]")
# Below the table, each communicator that has a problem gets a heading and some lines.
_HEADING = re.compile(r"#(?P<row>\d{1,6})-\d+ \((?P<hash>\w+)\) (?P<problem>[A-Z]+)")
_COUNT = re.compile(r"launched up to operation (?P<count>\d{1,18})|not launched any")
_RANKS = re.compile(r"Rank (?P<rank>\d{1,7})\b|The missing ranks?: (?P<ranks>[\d, ]+)$")
_RANK_NUMBER = re.compile(r"\d{1,7}")
_PROCESS = re.compile(r"[Pp]rocess (?P<pid>\d{1,9}) on node (?P<host>\S+)")
_SECTIONS = ("DEAD", "INCOMPLETE", "TIMEOUT", "Warnings")
_TROUBLE_BY_SECTION = {"DEAD": "dead", "INCOMPLETE": "unresponsive"}


class _Process(NamedTuple):
    host: str = ""
    pid: int = 0


class _Detail(NamedTuple):
    """A line under a communicator's heading."""

    problem: str
    text: str


@dataclass
class _Mismatch:
    """The counts of one kind of collective, in which members differ."""

    counts: list[int] = field(default_factory=list)  # The commonest comes first.
    by_rank: dict[int, int] = field(default_factory=dict)

    @property
    def is_complete(self) -> bool:
        """Returns whether every rank that is not listed has the commonest count."""
        return bool(self.counts) and set(self.counts[1:]) <= set(self.by_rank.values())

    def count_of(self, rank: int) -> int:
        return self.by_rank.get(rank, self.counts[0])


def has_table(text: str) -> bool:
    return _TABLE_HEADER.search(text) is not None


def count_gpus(text: str) -> int | None:
    """Returns the job's number of GPUs, if the report has its summary."""
    summary = _JOB_SUMMARY.search(text)
    return int(summary["gpus"]) if summary else None


def read_polls(text: str) -> list[tuple[Communicator, ...]]:
    # The pattern knows the start of a line only by a newline, and a file may have carriage returns alone.
    text = "\n".join(text.splitlines())
    _, *polls = _NEW_POLL.split(text)
    return [_read_poll(poll) for poll in polls or [text]]


def _read_poll(text: str) -> tuple[Communicator, ...]:
    poll = _PollReader()
    for line in text.splitlines():
        poll.read(line.strip())

    communicators = []
    for (row, key), details in poll.details.items():
        communicators.append(_make_communicator(key, poll.sizes.get(row, 0), details, poll.lost))
    rows_with_problems = {row for row, _ in poll.details}
    for row in sorted(poll.sizes.keys() - rows_with_problems):
        communicators.append(Communicator(f"#{row}", poll.sizes[row], members=()))
    return tuple(communicators)


class _PollReader:
    """Sorts the lines of one poll by what they are about."""

    def __init__(self) -> None:
        self.sizes: dict[str, int] = {}  # By row of the table.
        self.details: dict[tuple[str, str], list[_Detail]] = {}  # By row and hash.
        self.lost: dict[_Process, str] = {}  # The trouble with each process that gave no answer.
        self._heading: re.Match[str] | None = None
        self._section = ""

    def read(self, line: str) -> None:
        row = _TABLE_ROW.match(line)
        heading = _HEADING.match(line)
        if row:
            self.sizes[row["row"]] = int(row["size"])
        elif heading:
            self._heading = heading
        elif line in _SECTIONS:
            self._heading = None
            self._section = line
        elif self._heading is not None:
            details = self.details.setdefault((self._heading["row"], self._heading["hash"]), [])
            details.append(_Detail(self._heading["problem"], line))
        elif self._section in _TROUBLE_BY_SECTION:
            process = _PROCESS.match(line)
            if process:
                self.lost[_Process(process["host"], int(process["pid"]))] = _TROUBLE_BY_SECTION[self._section]


def _make_communicator(key: str, size: int, details: list[_Detail], lost: dict[_Process, str]) -> Communicator:
    reader = _DetailReader(lost)
    for detail in details:
        reader.read(detail)
    mismatches = reader.mismatches
    if not mismatches or not all(mismatch.is_complete for mismatch in mismatches):
        return Communicator(key, size, tuple(reader.members.values()), differs=bool(mismatches))

    members = []
    for member in reader.members.values():
        total = sum(mismatch.count_of(member.rank) for mismatch in mismatches)
        members.append(member if member.trouble else replace(member, count=total))
    commonest_total = sum(mismatch.counts[0] for mismatch in mismatches)
    return Communicator(key, size, tuple(members), rest=commonest_total, differs=True)


class _DetailReader:
    """Reads the lines about one communicator."""

    def __init__(self, lost: dict[_Process, str]) -> None:
        self.members: dict[int, Member] = {}
        self.mismatches: list[_Mismatch] = []
        self._lost = lost

    def read(self, detail: _Detail) -> None:
        if "operation counts" in detail.text:
            self.mismatches.append(_Mismatch())
        count = _COUNT.search(detail.text)
        if count and self.mismatches:
            self.mismatches[-1].counts.append(int(count["count"] or 0))

        named = _RANKS.match(detail.text)
        if named is None:
            return
        ranks = [int(number) for number in _RANK_NUMBER.findall(named["rank"] or named["ranks"])]
        if detail.problem == "MISMATCH":
            # Members can also differ in something other than their counts.
            if not self.mismatches or not self.mismatches[-1].counts:
                return
            mismatch = self.mismatches[-1]
            mismatch.by_rank.update(dict.fromkeys(ranks, mismatch.counts[-1]))
        self._add_members(ranks, detail)

    def _add_members(self, ranks: list[int], detail: _Detail) -> None:
        process = self._process_in(detail.text)
        trouble = self._trouble_of(process, detail.problem)
        for rank in ranks:
            earlier = self.members.get(rank, Member(rank))
            self.members[rank] = Member(rank, process.host, process.pid, trouble=trouble or earlier.trouble)

    def _process_in(self, text: str) -> _Process:
        named = _PROCESS.search(text)
        if named:
            return _Process(named["host"], int(named["pid"]))
        # The line about a missing rank names no process, but if only one is lost, it is that one.
        if len(self._lost) == 1:
            return next(iter(self._lost))
        return _Process()

    def _trouble_of(self, process: _Process, problem: str) -> str:
        if problem == "ERROR":
            return "error"
        if problem == "INCOMPLETE" and self._lost:
            return self._lost.get(process, "unresponsive")
        return ""
