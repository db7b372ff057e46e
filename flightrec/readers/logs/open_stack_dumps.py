"""The stack dumps that are still being printed. A dump by one tool ends the same writer's dump by another."""

from msgspec.structs import replace

from flightrec.evidence.records import Frame, ThreadStack
from flightrec.readers.logs.events import StackDump
from flightrec.readers.logs.facts import Facts
from flightrec.readers.logs.line import Line, Who

MOST_FRAMES = 200

_MOST_THREADS = 512
_LINES_UNTIL_CLOSED = 40


class OpenStackDumps:
    """Knows the latest stack dump of each writer of one file."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._by_writer: dict[Who, StackDump] = {}
        self._announced_pids: dict[Who, int] = {}
        self._last_order = -_LINES_UNTIL_CLOSED

    @property
    def expects_more(self) -> bool:
        return self._facts.order - self._last_order < _LINES_UNTIL_CLOSED

    def find(self, line: Line) -> StackDump | None:
        """Returns the dump that this line may be part of."""
        if not self._by_writer or not self.expects_more:
            return None
        return self._by_writer.get(line.who)

    def keep_open(self, line: Line) -> None:
        """Notes that the line was part of a dump, so that more may follow."""
        self._last_order = line.order

    def close(self, line: Line) -> None:
        """Notes that the writer's next thread starts a new dump."""
        self._by_writer.pop(line.who, None)
        self.keep_open(line)

    def announce_process(self, line: Line, pid: int) -> None:
        """Notes which process the writer's next dump is of."""
        self._announced_pids[line.who] = pid
        self.close(line)

    def announced_pid(self, line: Line) -> int:
        return self._announced_pids.get(line.who, 0)

    def add_thread(self, line: Line, tool: str, tid: int = 0, name: str = "") -> StackDump:
        """Adds a thread to the writer's dump, or to a new one if that is closed or is another tool's."""
        dump = self.find(line)
        if dump is None or dump.tool != tool:
            pid = self._announced_pids.pop(line.who, line.who.pid)
            dump = StackDump(line, line.who._replace(pid=pid), tool=tool)
            self._by_writer[line.who] = dump
            self._facts.add(dump)
        # Past the limit, each thread replaces the one before. Most tools list the main thread last.
        del dump.threads[_MOST_THREADS:]
        dump.threads.append(ThreadStack(tid, name))
        self.keep_open(line)
        return dump

    def add_frame(self, line: Line, dump: StackDump, frame: Frame) -> None:
        """Adds a frame to the dump's latest thread."""
        thread = dump.threads[-1]
        if len(thread.frames) < MOST_FRAMES:
            dump.threads[-1] = replace(thread, frames=(*thread.frames, frame))
        self.keep_open(line)
