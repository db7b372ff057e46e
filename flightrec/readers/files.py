"""Any files, told apart by their content, into one capture."""

import functools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec.structs import replace

from flightrec.evidence.masking import masked
from flightrec.evidence.ranges import name_ranks
from flightrec.evidence.records import Capture, FileContext, Process
from flightrec.readers import dump_set, flight_recorder, nccl_ras
from flightrec.readers.dump_ring import Account, account_of
from flightrec.readers.isolation import each_apart
from flightrec.readers.limits import MOST_FILES, Unreadable
from flightrec.readers.logs import Facts, build_capture, files_of_earlier_attempts, files_of_earlier_jobs, read_log
from flightrec.readers.text import Content

STANDARD_INPUT = Path("-")

_ANSWER: msgspec.msgpack.Decoder[Account | str] = msgspec.msgpack.Decoder(Account | str)


def files_under(path: Path) -> Iterator[Path]:
    """A pipe is read if it is named, and not if it is only found."""
    if path == STANDARD_INPUT or not path.is_dir():
        yield path
        return
    for folder, folders, names in os.walk(path):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (file for name in sorted(names) if name[0] != "." and (file := Path(folder, name)).is_file())


@dataclass
class Reading:
    on_read: Callable[[int], None] = lambda _: None
    skipped: list[str] = field(default_factory=list)  # A file's name, and why.
    _facts: Facts = field(default_factory=Facts)
    _dumps: list[Path] = field(default_factory=list)
    _polls: list[nccl_ras.Poll] = field(default_factory=list)
    _logs: int = 0

    def of(self, files: Sequence[Path]) -> Capture | None:
        """None if no file was of use."""
        if len(files) > MOST_FILES:
            self.skipped.append(f"there are more files than the limit of {MOST_FILES}")
            return None
        named = {_name_of(path): path for path in files}
        stale = files_of_earlier_attempts(named)
        self._read_all({name: path for name, path in named.items() if name not in stale})
        if (old := files_of_earlier_jobs(self._facts)) and all(
            path.is_file() for path in files
        ):  # A pipe is read once.
            stale |= old
            self.skipped, self._facts, self._dumps, self._polls, self._logs = [], Facts(), [], [], 0
            self._read_all({name: path for name, path in named.items() if name not in stale})
        self.skipped += (f"{name} is of an earlier attempt or job than the rest" for name in sorted(stale))
        return masked(self._capture())

    def _read_all(self, files: dict[str, Path]) -> None:
        for name, path in files.items():
            try:
                with open(
                    sys.stdin.fileno() if path == STANDARD_INPUT else path, "rb", closefd=path != STANDARD_INPUT
                ) as file:
                    self._read(path, name, Content(file, self.on_read))
            except Unreadable as error:
                self.skipped.append(f"{name} {error}")
            except OSError as error:
                self.skipped.append(f"{name} cannot be read: {error.strerror}")

    def _capture(self) -> Capture | None:
        ranks = self._read_dumps()
        if not (self._logs or ranks or self._polls):
            return None
        capture = (
            build_capture(self._facts) if self._logs else Capture("timeout", "", 0.0, (), file_context=FileContext())
        )
        capture = _with_dumps(capture, ranks) if ranks else capture
        return replace(capture, communicators=nccl_ras.compared(self._polls)) if self._polls else capture

    def _read(self, path: Path, name: str, content: Content) -> None:
        start = content.start
        if not content.head.strip():
            raise Unreadable(content.damage or "is no incident, log, dump or report: it is empty")
        if flight_recorder.is_dump(start):
            if path == STANDARD_INPUT:
                raise Unreadable("is a Flight Recorder dump, and only its file's name can say of which rank")
            self._dumps.append(path)
        elif nccl_ras.is_report(start):
            self._polls += nccl_ras.polls_in(content.whole().decode(errors="replace"))
        elif start.count(0) > len(start) // 100 and start.count(b"\n") < len(start) // 200:
            raise Unreadable("is no incident, job log, Flight Recorder dump or RAS report: it is not text")
        elif read_log(name, content.text(), self._facts):
            self._logs += 1
            self.skipped += [f"{name} {content.damage}"] if content.damage else []
        else:
            raise Unreadable("is no incident, job log, Flight Recorder dump or RAS report: no line of it is known")

    def _read_dumps(self) -> list[Process]:
        found: list[tuple[Path, Account]] = []
        for index, answer in each_apart([functools.partial(_account_in, path) for path in self._dumps]):
            account = "took more memory or time to read than any dump" if answer is None else _ANSWER.decode(answer)
            if isinstance(account, str):
                self.skipped.append(f"{self._dumps[index]} {account}")
            else:
                found.append((self._dumps[index], account))
        found.sort(key=lambda each: (each[0].stat().st_mtime, each[0]), reverse=True)
        size = dump_set.world_size([account for _, account in found])
        accounts: dict[int, Account] = {}
        for (path, account), rank in zip(found, dump_set.ranks_of_files([str(p) for p, _ in found], size), strict=True):
            if rank is None:
                self.skipped.append(f"{path} is a Flight Recorder dump whose name does not end in its rank")
            elif accounts.setdefault(rank, account) is not account:
                self.skipped.append(f"{path} is a dump of rank {rank}, and so is a newer file")
        return dump_set.processes_of(accounts) if accounts else []


def _name_of(path: Path) -> str:
    return "standard input" if path == STANDARD_INPUT else os.fsencode(path).decode(errors="replace")


def _account_in(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return msgspec.msgpack.encode(account_of(flight_recorder.parse(Content(file).whole())))
    except Unreadable as error:
        return msgspec.msgpack.encode(str(error))
    except (OSError, ValueError, OverflowError):
        return msgspec.msgpack.encode("is damaged")


def _with_dumps(capture: Capture, dumped: list[Process]) -> Capture:
    """A log's counters are a few of the same, so of a log only the processes' places and faults are kept."""
    logged = {process.rank: process for process in capture.processes if process.rank is not None}
    size = max(process.world_size or 0 for process in (*dumped, *logged.values()))
    ranks = {rank: replace(process, ring=None, world_size=size) for rank, process in logged.items()} | {
        p.rank: replace(logged.get(p.rank or 0, p), ring=p.ring, queued=p.queued, world_size=size) for p in dumped
    }
    absent = set(range(size)) - {process.rank for process in dumped}
    timeouts = [c.timeout_s for p in dumped if p.queued and p.ring for c in p.ring.channels if c.timeout_s]
    return replace(
        capture,
        trigger="fault" if capture.trigger == "fault" else "timeout",
        stalled_s=capture.stalled_s or min(timeouts, default=0.0),
        processes=(*ranks.values(), *(process for process in capture.processes if process.rank is None)),
        notes=(*capture.notes, *([f"there is no dump of {name_ranks(absent)}"] if absent else [])),
        file_context=replace(capture.file_context or FileContext(), dumps=True, whole=True),
    )
