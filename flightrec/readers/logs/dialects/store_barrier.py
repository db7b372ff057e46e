"""The timeout of the barrier that torch runs through its store when it makes a group."""

import re

from flightrec.readers.limits import MOST_RANKS
from flightrec.readers.logs.dialects.dialect import Dialect
from flightrec.readers.logs.events import Absence
from flightrec.readers.logs.line import Line

_BARRIER = re.compile(
    r"store based barrier on rank: (?P<rank>\d{1,7}), for key: \S+?:(?P<seq>\d{1,9})"
    r" \(world_size=(?P<size>\d{1,7}), (?:worker_count|num_workers_joined)=(?P<arrived>\d{1,7})"
)


class StoreBarrier(Dialect):
    keywords = ("store based barrier",)
    reads_joined_lines = True

    def read(self, line: Line) -> bool:
        if "Timed out" not in line.text:
            return False
        barrier = _BARRIER.search(line.text)
        if barrier:
            self._add_waiter(line, barrier)
        # The line is also the message of an exception.
        return False

    def _add_waiter(self, line: Line, barrier: re.Match[str]) -> None:
        absence = self.facts.add_once(
            Absence(line, line.who, op="barrier", seq=int(barrier["seq"])),
            key=("store", barrier["seq"]),
        )
        absence.present.add(int(barrier["rank"]))
        absence.arrived = int(barrier["arrived"])
        absence.size = int(barrier["size"])
        # Who is absent is known only when every rank that arrived has been heard.
        if len(absence.present) == absence.arrived:
            absence.absent = set(range(min(absence.size, MOST_RANKS))) - absence.present
        else:
            absence.absent = set()
