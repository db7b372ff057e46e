"""Processes with what they have in common stored once. Unpacked, equal histories and stacks are one object.

That is what lets the analysis work once for each kind of rank, and 16,384 ranks fit in memory.
"""

import zlib
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from flightrec.evidence.records import Call, Count, Frame, Process, Record, Stacks, ThreadStack

_LARGEST_PART_BYTES = 64 << 20
_MOST_PARTS = 100_000
_CALLS = msgspec.msgpack.Decoder(tuple[Call, ...])
_FRAMES = msgspec.msgpack.Decoder(tuple[Frame, ...])
_STACKS = msgspec.msgpack.Decoder(tuple[tuple[Frame, ...], ...])


class _Look(Record, frozen=True, array_like=True):
    tool: str
    native: bool
    threads: tuple[tuple[int, str, bool, Count], ...]  # The fields of a ThreadStack, with a part for its frames.


class _Member(Record, frozen=True, array_like=True):
    process: Process  # Without the rest, which are indexes of parts.
    calls: Count
    call_stacks: Count
    looks: tuple[_Look, ...]


class Packed(Record, frozen=True):
    parts: tuple[bytes, ...]  # Each is msgpack in zlib. Equal content gives equal bytes, on every node.
    members: tuple[_Member, ...]


def pack(processes: Iterable[Process]) -> Packed:
    indexes: dict[bytes, int] = {}
    seen: dict[int, tuple[int, object]] = {}  # It holds each object, so that no other gets its id.

    def part(content: object) -> int:
        if id(content) not in seen:
            seen[id(content)] = indexes.setdefault(msgspec.msgpack.encode(content), len(indexes)), content
        return seen[id(content)][0]

    def member(process: Process) -> _Member:
        ring = process.ring
        looks = tuple(
            _Look(look.tool, look.native, tuple([(t.tid, t.name, t.holds_gil, part(t.frames)) for t in look.threads]))
            for look in process.stacks
        )
        bare = replace(process, stacks=(), ring=ring and replace(ring, calls=(), stacks=()))
        return _Member(bare, part(ring.calls if ring else ()), part(ring.stacks if ring else ()), looks)

    members = tuple(map(member, processes))
    return Packed(tuple(zlib.compress(content, 1) for content in indexes), members)


class Unpacker:
    """One for all the nodes of a capture."""

    def __init__(self) -> None:
        self._decoded: dict[tuple[bytes, int], Any] = {}

    @property
    def is_full(self) -> bool:
        return len(self._decoded) > _MOST_PARTS

    def unpack(self, packed: Packed) -> tuple[Process, ...]:
        """Raises ValueError if it is damaged."""
        try:
            return tuple([self._process(member, packed.parts) for member in packed.members])
        except (IndexError, zlib.error, msgspec.MsgspecError, RecursionError) as error:
            raise ValueError(f"a shared part is damaged: {error}") from None

    def _process(self, member: _Member, parts: tuple[bytes, ...]) -> Process:
        part, ring = self._part, member.process.ring
        stacks = [
            Stacks(
                look.tool,
                tuple([ThreadStack(tid, name, gil, part(parts[at], _FRAMES)) for tid, name, gil, at in look.threads]),
                look.native,
            )
            for look in member.looks
        ]
        if ring is not None:
            ring = replace(
                ring, calls=part(parts[member.calls], _CALLS), stacks=part(parts[member.call_stacks], _STACKS)
            )
        return replace(member.process, ring=ring, stacks=tuple(stacks))

    def _part(self, content: bytes, decoder: msgspec.msgpack.Decoder[Any]) -> Any:
        key = content, id(decoder)
        if key not in self._decoded:
            self._decoded[key] = decoder.decode(zlib.decompressobj().decompress(content, _LARGEST_PART_BYTES))
        return self._decoded[key]
