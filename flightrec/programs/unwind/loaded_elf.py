"""A library whose file was deleted or replaced while the job ran, read from the memory of the process.

What unwinding needs is loaded. The table of sections is not, so one is made up for the exported names.
"""

import mmap
import struct
from collections.abc import Callable
from typing import NamedTuple

from flightrec.programs.unwind.elf import Elf

_HEADERS_BYTES = 4096
_DYNAMIC_BYTES = 4096
_STRINGS, _SYMBOLS, _STRINGS_SIZE = 5, 6, 10  # Tags in the dynamic section.
_SYMBOL_BYTES = 24
_SECTION = struct.Struct("<4xI16xQQI20x")
_DYNAMIC_SYMBOLS, _STRING_TABLE = 11, 3  # Types of sections.
_SECTIONS_AT, _SECTION_COUNT_AT = 40, 60  # Places in the file's header.


class Mapping(NamedTuple):
    start: int
    end: int
    offset: int  # In the file.


def loaded_elf(mappings: list[Mapping], read: Callable[[int, int], bytes]) -> Elf:
    """Only the parts that are needed are copied, because libtorch is larger than the memory that a tool may use."""
    size = max(mapping.offset + mapping.end - mapping.start for mapping in mappings)
    image = mmap.mmap(-1, size + 2 * _SECTION.size)

    def copy(offset: int, count: int) -> None:
        """As far as the mapping goes. Two mappings may share a page of the file, and the later one has the rest."""
        for mapping in reversed(mappings):
            address = mapping.start + offset - mapping.offset
            if mapping.start <= address < mapping.end:
                content = read(address, min(count, mapping.end - address))
                image[offset : offset + len(content)] = content
                return

    copy(0, _HEADERS_BYTES)
    struct.pack_into("<H", image, _SECTION_COUNT_AT, 0)
    elf = Elf(image)
    if elf.unwind_index is not None:
        index_at = elf.offset_of(elf.unwind_index)
        copy(index_at, size)
        (distance_to_tables,) = struct.unpack_from("<i", image, index_at + 4)
        if distance_to_tables < 0:
            copy(index_at + 4 + distance_to_tables, -distance_to_tables)
    if elf.dynamic is None:
        return elf

    dynamic_at = elf.offset_of(elf.dynamic)
    copy(dynamic_at, _DYNAMIC_BYTES)
    tags = _tags(image[dynamic_at : dynamic_at + _DYNAMIC_BYTES])
    # glibc's loader has moved these addresses to where the library lies in the process.
    shift = mappings[0].start - (elf.address_of(0) or 0) if tags[_SYMBOLS] >= mappings[0].start else 0
    symbols_at = elf.offset_of(tags[_SYMBOLS] - shift)
    strings_at = elf.offset_of(tags[_STRINGS] - shift)
    # Nothing gives the number of symbols, but linkers put the strings after them.
    symbols_size = max(0, strings_at - symbols_at) // _SYMBOL_BYTES * _SYMBOL_BYTES
    copy(symbols_at, symbols_size)
    copy(strings_at, tags[_STRINGS_SIZE])
    _SECTION.pack_into(image, size, _DYNAMIC_SYMBOLS, symbols_at, symbols_size, 1)
    _SECTION.pack_into(image, size + _SECTION.size, _STRING_TABLE, strings_at, tags[_STRINGS_SIZE], 0)
    struct.pack_into("<Q", image, _SECTIONS_AT, size)
    struct.pack_into("<H", image, _SECTION_COUNT_AT, 2)
    return Elf(image)


def _tags(dynamic: bytes) -> dict[int, int]:
    tags = {}
    for tag, value in struct.iter_unpack("<qQ", dynamic[: len(dynamic) // 16 * 16]):
        if tag == 0:
            break
        tags[tag] = value
    return tags
