"""The ring's reader. It needs nothing of the writer, which may hold the GIL, be stopped or be dead."""

import os
import socket
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from msgspec.structs import replace

from flightrec.evidence.masking import mask
from flightrec.evidence.records import Call, Channel, ChannelKind, Frame, Group, Operands, Process, ProcessId, Ring
from flightrec.hooks import layout

_HISTORY, _LEAST_HISTORY = 512, 128
_CALLS_OF_A_JOB = 1 << 21  # What a collector can hold even if no two are equal.
_TICK_OVERDUE_S = 0.6
_KINDS: dict[int, ChannelKind] = {layout.COLLECTIVE: "collective", layout.SEND: "send", layout.RECV: "recv"}
_STATUSES: dict[int, Literal["in-call", "returned", "raised"]] = {
    layout.IN_CALL: "in-call",
    layout.RETURNED: "returned",
    layout.RAISED: "raised",
}
_T = TypeVar("_T")

# What reading a ring raises if something has scribbled on it.
DAMAGE = (OSError, ValueError, LookupError, TypeError, msgspec.MsgspecError)


class _StoredGroup(Group, array_like=True, frozen=True):
    pass


class _StoredOperands(Operands, array_like=True, frozen=True):
    pass


class RingReader:
    """Reads with pread, not through a mapping, so that a file cut short is an error and no SIGBUS."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path.open("r+b", buffering=0)
        self._groups: dict[tuple[int, int], tuple[Group, Sequence[int]]] = {}
        header = self.header()
        if (header[layout.H_MAGIC], header[layout.H_VERSION]) != (layout.MAGIC, layout.VERSION):
            raise ValueError(f"{path.name} is not a ring of version {layout.VERSION}")
        self.id = ProcessId(
            header[layout.H_ATTEMPT], socket.gethostname(), header[layout.H_PID], header[layout.H_STARTED]
        )

    def is_open_as(self, descriptor: Path) -> bool:
        try:
            # By name first, because `stat` on another of the job's files could hang.
            is_named_so = os.readlink(descriptor).startswith(str(self.path))
            return is_named_so and os.path.samestat(descriptor.stat(), os.fstat(self._file.fileno()))
        except OSError:
            return False

    def header(self) -> Sequence[int]:
        return self._words(0, layout.HEADER_WORDS)

    def placed(self, process: Process) -> Process:
        """The process with its rank, and with what else the header says of it."""
        header = self.header()
        rank, size, first = (known(header[at]) for at in (layout.H_RANK, layout.H_WORLD_SIZE, layout.H_FIRST_RANK))
        untapped = header[layout.H_OFF] or not header[layout.H_TAPPED]
        still_s = _age(header[layout.H_RAN_NS]) if untapped and not header[layout.H_EXITING] else None
        process = replace(process, rank=rank, world_size=size, still_s=still_s, pooled=bool(header[layout.H_POOLED]))
        if header[layout.H_MARKS] or header[layout.H_PHASE]:
            process = replace(
                process,
                step=known(header[layout.H_STEP]),
                marks=header[layout.H_MARKS],
                phase=mask(self._text(header[layout.H_PHASE], str)) if header[layout.H_PHASE] else "",
                phase_limit_s=header[layout.H_PHASE_LIMIT_MS] / 1000 or None,
                phase_age_s=_age(header[layout.H_PHASE_NS]) or 0.0,
            )
        if not header[layout.H_REPLICA] or rank is None or size is None:
            return process
        replica, first = self._text(header[layout.H_REPLICA], str), first or 0
        return replace(process, rank=first + rank, world_size=first + size, replica=replica, rank_in_replica=rank)

    def ask_for_exact_completion(self) -> bool:
        """Asks the rank to settle what its counters leave open. True once it has, or cannot."""
        header = self.header()
        wanted = memoryview(bytearray(8)).cast("q")
        wanted[0] = header[layout.H_CALLS] + 1
        os.pwrite(self._file.fileno(), wanted, layout.H_EXACT_WANTED * 8)
        starved = (_age(header[layout.H_TICK_NS]) or 0) > _TICK_OVERDUE_S  # Something else has the GIL.
        untapped = bool(header[layout.H_OFF]) or not header[layout.H_TAPPED]
        return starved or untapped or header[layout.H_EXACT_GIVEN] == wanted[0]

    def read(self, *, history: bool = False, now_ns: int | None = None) -> Ring | None:
        """The ring, or None if the tap does not record in it. Calls' ages compare if they share `now_ns`."""
        table = self._read(layout.CALLS_AT, layout.MAX_CALLS * layout.CALL.size) if history else b""
        header = self.header()  # After the calls, so that every channel that they name is counted.
        if header[layout.H_OFF] or not header[layout.H_TAPPED]:
            return None
        channels = self._channels(header[layout.H_CHANNELS], max(header[layout.H_FIRST_RANK], 0))
        ring = Ring(
            channels=tuple(channels),
            moves=header[layout.H_CALLS] + header[layout.H_COMPLETIONS],
            gil_age_s=_age(header[layout.H_TICK_NS]),
            exiting=bool(header[layout.H_EXITING]),
            slow_tap=header[layout.H_TAPPED] == layout.PYTHON_KERNEL,
        )
        kept = min(_HISTORY, max(_LEAST_HISTORY, _CALLS_OF_A_JOB // max(header[layout.H_WORLD_SIZE], 1)))
        return self._with_calls(ring, table, kept, now_ns or time.monotonic_ns()) if history else ring

    def _channels(self, count: int, first_rank: int) -> list[Channel]:
        words = self._words(layout.CHANNELS_AT, min(count, layout.MAX_CHANNELS) * layout.CHANNEL_WORDS)
        channels = []
        for start in range(0, len(words), layout.CHANNEL_WORDS):
            row = words[start : start + layout.CHANNEL_WORDS]
            if not row[layout.C_GROUP]:
                break  # Still being written.
            group, members = self._group(row[layout.C_GROUP], first_rank)
            channel = Channel(
                group=group,
                kind=_KINDS[row[layout.C_KIND]],
                entered=row[layout.C_ENTERED],
                peer=_global_rank(row[layout.C_PEER], members),
                completed=known(row[layout.C_COMPLETED]),
                completed_age_s=_age(row[layout.C_READ_NS]),
                closed=bool(row[layout.C_CLOSED]),
                timeout_s=row[layout.C_TIMEOUT_MS] / 1000 or None,
            )
            channels.append(channel)
        return channels

    def _with_calls(self, ring: Ring, table: bytes, kept: int, now_ns: int) -> Ring:
        whole = sorted(row for row in layout.CALL.iter_unpack(table) if row[0] and row[0] == row[-1])
        stack_indexes: dict[int, int] = {}
        threads: dict[int, int] = {}
        calls, ages_s, channels = [], [], ring.channels
        for position, row in enumerate(whole):
            _, status, torch_seq, seq, at_ns, index, op, stack, thread, root, tag, batch, is_async = row[:13]
            if status == layout.REFUSED or index >= len(channels):
                continue
            channel = channels[index]
            if position < len(whole) - kept and seq <= (channel.completed or channel.entered - 1):
                continue  # Old, and nothing that the rank may still be waiting for.
            call = Call(
                channel=index,
                seq=seq,
                op=self._text(op, str),
                status=_STATUSES[status],
                torch_seq=known(torch_seq),
                stack=stack_indexes.setdefault(stack, len(stack_indexes)) if stack else None,
                thread=threads.setdefault(thread, len(threads)),
                asynchronous=bool(is_async),
                root=known(root),
                tag=tag,
                batch=batch,
                operands=_operands(row[13].rstrip(b"\0")),
            )
            calls.append(call)
            ages_s.append(round((now_ns - at_ns) / 1e9, 6))
        stacks = tuple(self._stack(offset) for offset in stack_indexes)
        return replace(ring, calls=tuple(calls), stacks=stacks, threads=tuple(threads), ages_s=tuple(ages_s))

    def _stack(self, offset: int) -> tuple[Frame, ...]:
        return tuple(Frame(*self._text(frame, tuple[str, str, int])) for frame in self._text(offset, list[int]))

    def _group(self, offset: int, first_rank: int) -> tuple[Group, Sequence[int]]:
        if (offset, first_rank) not in self._groups:
            group = Group(*msgspec.structs.astuple(self._text(offset, _StoredGroup)))
            shift = 0 if group.name.startswith(layout.ACROSS_REPLICAS) else first_rank
            group = replace(group, members=tuple((a + shift, b + shift, step) for a, b, step in group.members))
            self._groups[offset, first_rank] = group, group.ranks()
        return self._groups[offset, first_rank]

    def _text(self, offset: int, kind: type[_T]) -> _T:
        start = layout.TEXT_AT + offset
        (size,) = layout.TEXT_LENGTH.unpack(self._read(start, layout.TEXT_LENGTH.size))
        text = self._read(start + layout.TEXT_LENGTH.size, min(size, layout.TEXT_BYTES))
        return msgspec.json.decode(text, type=kind)

    def _words(self, offset: int, count: int) -> Sequence[int]:
        return memoryview(self._read(offset, count * 8)).cast("q")

    def _read(self, offset: int, size: int) -> bytes:
        data = os.pread(self._file.fileno(), size, offset)
        if len(data) != size:
            raise ValueError(f"{self.path.name} is cut short")
        return data


def known(word: int) -> int | None:
    return None if word < 0 else word


def _global_rank(in_group: int, members: Sequence[int]) -> int | None:
    return members[in_group] if 0 <= in_group < len(members) else None


def _age(monotonic_ns: int) -> float | None:
    return round(max(0, time.monotonic_ns() - monotonic_ns) / 1e9, 6) if monotonic_ns else None


def _operands(text: bytes) -> Operands:
    if not text:
        return Operands()
    return Operands(*msgspec.structs.astuple(msgspec.json.decode(text, type=_StoredOperands)))
