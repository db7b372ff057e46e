"""One log, line by line, into facts."""

import functools
import re
from collections.abc import Iterable

from flightrec.readers.limits import MOST_RANKS, Unreadable
from flightrec.readers.logs import collectives, crashes, launchers, stacks, start_up, tracebacks
from flightrec.readers.logs.facts import Facts
from flightrec.readers.logs.lines import Line, Splitter, Who
from flightrec.readers.logs.scan import Scanner

_LOOKS_LOGGED = re.compile(r"\b\d\d:\d\d:\d\d\b|\b(?:INFO|WARNING|ERROR|DEBUG)\b|\bloss\b.{0,3}\d")
_MOST_PIECES = 4


@functools.cache
def _scanner() -> Scanner:
    parts = (collectives, crashes, launchers, stacks, start_up, tracebacks)
    return Scanner([keyword for part in parts for keyword in part.KEYWORDS])


def read_log(name: str, chunks: Iterable[bytes], facts: Facts) -> bool:
    """Returns whether it is a log at all."""
    log, splitter, known = _Log(facts), Splitter(name), facts.known_lines
    for number, text in _scanner().lines(chunks, log.in_a_block):
        for line in splitter.lines(text, number):
            log.read(line)
    facts.file_tasks.update([] if splitter.task is None else [splitter.task])
    return facts.known_lines > known or 2 * log.stamped > log.lines


class _Log:
    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._tracebacks = tracebacks.Tracebacks(facts)
        self._crashes = crashes.Crashes(facts)
        self._stacks = stacks.StackDumps(facts)
        self._collectives = collectives.Collectives(facts)
        self._launchers = launchers.Launchers(facts, self._tracebacks)
        self._pieces: dict[int, list[Line]] = {}  # By task: lines that meant nothing, and may have been broken off.
        self.lines = self.stamped = 0

    def in_a_block(self) -> bool:
        return self._tracebacks.in_a_block or self._crashes.in_a_block or self._stacks.in_a_block

    def read(self, line: Line) -> None:
        facts, who = self._facts, line.who
        facts.order = line.order = facts.order + 1
        if not line.text:
            return
        if self.lines < 1000:
            self.lines += 1
            self.stamped += bool(line.time or who.rank is not None or _LOOKS_LOGGED.search(line.text[:200]))
        if who.rank is not None:
            if who.rank >= MOST_RANKS:
                raise Unreadable(f"names ranks past the limit of {MOST_RANKS}")
            facts.heard[who.place].add(who.rank)
            if who.local is not None:
                facts.first_ranks[who.place] = who.rank - who.local
        facts.has_launcher |= who.local is not None
        if self._is_known(line) or (who.task is not None and self._is_known_when_joined(who.task, line)):
            self._pieces.pop(-1 if who.task is None else who.task, None)
        else:
            start_up.read(line, facts)

    def _is_known(self, line: Line) -> bool:
        if "what():" in line.text:  # It belongs to the abort before it, whatever else it says.
            self._crashes.read(line)
        readers = (self._collectives, self._launchers, self._crashes, self._stacks, self._tracebacks)
        return any(reader.read(line) for reader in readers)

    def _is_known_when_joined(self, task: int, line: Line) -> bool:
        """srun breaks a long line, and goes on under the same label."""
        pieces = self._pieces[task] = [*self._pieces.get(task, ())[1 - _MOST_PIECES :], line]
        if line.who != Who(line.who.file, task):
            self._pieces[task] = [line]
            return False
        for first in reversed(range(len(pieces) - 1)):
            start = pieces[first]
            joined = Line(start.who, "".join(piece.text for piece in pieces[first:]), start.number, line.order)
            if self._collectives.read(joined) or self._crashes.read(joined):
                return True
        return False
