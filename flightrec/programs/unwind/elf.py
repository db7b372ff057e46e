"""What unwinding needs of a library: where its unwind tables are, and its functions' names."""

import contextlib
import itertools
import mmap
import struct
from collections.abc import Iterator, Set

Bytes = bytes | mmap.mmap

_HEADER = struct.Struct("<32xQQ6xHHHH")
_SEGMENT = struct.Struct("<I4xQQ8xQ16x")
_SECTION = struct.Struct("<4xI16xQQI20x")
_LOAD, _DYNAMIC, _NOTE, _UNWIND_INDEX = 1, 2, 4, 0x6474E550
_SYMBOL_TABLES = (2, 11)
_FUNCTION, _LOCAL = 2, 0
_BUILD_ID = struct.pack("<III4s", 4, 20, 3, b"GNU")
_SYMBOLS_AT_ONCE = 1 << 16


def mapped(path: str) -> mmap.mmap:
    with open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


class Elf:
    """Addresses here are the library's own, before it is placed in a process."""

    def __init__(self, content: Bytes) -> None:
        if content[:6] != b"\x7fELF\x02\x01":
            raise ValueError("not a 64-bit library")
        self.content = content
        segments_at, sections_at, segment_size, segments, section_size, sections = _HEADER.unpack_from(content)
        self._segments = [_SEGMENT.unpack_from(content, segments_at + n * segment_size) for n in range(segments)]
        self._sections_at = range(sections_at, sections_at + sections * section_size, section_size or 1)
        self.unwind_index: int | None = next((s[2] for s in self._segments if s[0] == _UNWIND_INDEX), None)
        self.dynamic: int | None = next((s[2] for s in self._segments if s[0] == _DYNAMIC), None)

    def address_of(self, offset: int) -> int | None:
        loads = (segment[1:] for segment in self._segments if segment[0] == _LOAD)
        return next((address + offset - at for at, address, size in loads if at <= offset < at + size), None)

    def offset_of(self, address: int) -> int:
        for kind, at, start, size in self._segments:
            if kind == _LOAD and start <= address < start + size:
                return int(at + address - start)
        raise ValueError("an address is outside the library")

    def names(self, starts: Set[int], root: str) -> dict[int, bytes]:
        """Of the functions that begin at these addresses. A package of debugging symbols has the private ones."""
        found = list(self._functions(starts))
        if missing := starts - {start for start, *_ in found}:
            with contextlib.suppress(OSError, ValueError, struct.error):
                key = self._build_id().hex()
                found += Elf(mapped(f"{root}/usr/lib/debug/.build-id/{key[:2]}/{key[2:]}.debug"))._functions(missing)
        # Of several names for one function, the public and plain one.
        found.sort(key=lambda each: (each[1], each[2].startswith(b"__"), len(each[2])), reverse=True)
        return {start: name for start, _, name in found}

    def _build_id(self) -> bytes:
        notes = b"".join(self.content[at : at + size] for kind, at, _, size in self._segments if kind == _NOTE)
        return notes.partition(_BUILD_ID)[2][:20]

    def _functions(self, starts: Set[int]) -> Iterator[tuple[int, bool, bytes]]:
        """Each one's address, whether it is private, and its name. libtorch has half a million symbols."""
        sections = [_SECTION.unpack_from(self.content, at) for at in self._sections_at]
        for _, table_at, size, link in (section for section in sections if section[0] in _SYMBOL_TABLES):
            for at in range(table_at, table_at + size, 24 * _SYMBOLS_AT_ONCE):
                words = memoryview(self.content[at : min(at + 24 * _SYMBOLS_AT_ONCE, table_at + size)]).cast("Q")
                for index in itertools.compress(itertools.count(0, 3), map(starts.__contains__, words[1::3].tolist())):
                    name_at, traits = sections[link][1] + (words[index] & 0xFFFFFFFF), words[index] >> 32 & 0xFF
                    if traits & 0xF == _FUNCTION:
                        name = self.content[name_at : self.content.find(b"\0", name_at)]
                        yield words[index + 1], traits >> 4 == _LOCAL, name
