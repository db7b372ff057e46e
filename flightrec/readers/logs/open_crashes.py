"""The reports of fatal signals that are still being printed. Several dialects begin one, and more lines follow."""

from dataclasses import dataclass
from typing import Literal

from flightrec.readers.logs.events import Death
from flightrec.readers.logs.facts import Facts
from flightrec.readers.logs.line import Line, Who

# Both count the lines since the last one of any report.
_LINES_UNTIL_CLOSED = 300
_LINES_READ_ON = 30


@dataclass
class OpenCrash:
    death: Death
    # The kind of frame that the next lines add to the death. None if they are another thread's, or a repeat.
    wanted_frames: Literal["native", "python"] | None

    @property
    def has_python_frames(self) -> bool:
        return any(not frame.native for frame in self.death.frames)


class OpenCrashes:
    """Knows the latest crash of each writer of one file."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._by_writer: dict[Who, OpenCrash] = {}
        self._last_order = -_LINES_UNTIL_CLOSED

    @property
    def expects_more(self) -> bool:
        return self._facts.order - self._last_order < _LINES_READ_ON

    def find(self, line: Line) -> OpenCrash | None:
        """Returns the crash that this line may be part of."""
        if line.order - self._last_order > _LINES_UNTIL_CLOSED:
            return None
        return self._by_writer.get(line.who)

    def begin(self, line: Line, who: Who, signal: str) -> OpenCrash:
        """Notes that a process got a signal. Several handlers may report it, and the first names the signal."""
        is_identified = bool(who.pid) or who.rank is not None
        key = ("signal", who, 0 if is_identified else line.order)
        death = self._facts.add_once(Death(line, who, signal=signal), key)
        crash = OpenCrash(death, wanted_frames=None if death.frames else "native")
        self._by_writer[line.who] = crash
        self.keep_open(line)
        return crash

    def keep_open(self, line: Line) -> None:
        """Notes that the line was part of a report, so that more may follow."""
        self._last_order = line.order
