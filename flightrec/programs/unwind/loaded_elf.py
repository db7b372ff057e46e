"""Reads a library from the memory of a process, because its file was deleted or replaced while the job ran.

What unwinding needs is loaded. The table of sections is not, so one is made up for the exported names.
"""

import mmap
import struct

from flightrec.programs.memory_map import Mapping
from flightrec.programs.unwind.cursor import INT32, UINT16, UINT64
from flightrec.programs.unwind.elf import SECTION_FORMAT, SHT_DYNSYM, SHT_STRTAB, SYMBOL_FORMAT, Elf, Section
from flightrec.programs.unwind.snapshot import ReadMemory

# Tags in the dynamic section, as elf(5) names them.
DT_NULL = 0
DT_STRTAB = 5
DT_SYMTAB = 6
DT_STRSZ = 10
_DYNAMIC_ENTRY = struct.Struct("<qQ")

# Where fields are in the file's header, and in that of the unwind index.
_E_SHOFF = 40
_E_SHNUM = 60
_EH_FRAME_PTR = 4

_HEADERS_BYTES = 4096
_DYNAMIC_SECTION_BYTES = 4096
_MADE_UP_SECTION_COUNT = 2
_STRINGS_SECTION_NUMBER = 1


def read_loaded_elf(mappings: list[Mapping], read_memory: ReadMemory) -> Elf:
    """Returns the library that these are the mappings of."""
    image = _Image(mappings, read_memory)
    image.copy(0, _HEADERS_BYTES)
    image.set_sections([])
    elf = Elf(image.content)
    if elf.unwind_index_address is not None:
        _copy_unwind_tables(image, elf.offset_of(elf.unwind_index_address))
    if elf.dynamic_address is None:
        return elf
    tags = _read_dynamic_tags(image, elf.offset_of(elf.dynamic_address))
    _copy_exported_symbols(image, elf, tags)
    return Elf(image.content)


class _Image:
    """Stands for the file. Only the parts that are needed are copied, since libtorch is more than a tool may use."""

    def __init__(self, mappings: list[Mapping], read_memory: ReadMemory) -> None:
        self._mappings = mappings
        self._read_memory = read_memory
        self.load_address = mappings[0].start
        self.file_size = max(mapping.offset + mapping.end - mapping.start for mapping in mappings)
        self.content = mmap.mmap(-1, self.file_size + _MADE_UP_SECTION_COUNT * SECTION_FORMAT.size)

    def copy(self, offset: int, size: int) -> None:
        """Copies a part of the file from the process, as far as the mapping that has its start goes."""
        # Two mappings may share a page of the file, and the later one has the rest.
        for mapping in reversed(self._mappings):
            address = mapping.start + offset - mapping.offset
            if mapping.contains(address):
                part = self._read_memory(address, min(size, mapping.end - address))
                self.content[offset : offset + len(part)] = part
                return

    def set_sections(self, sections: list[Section]) -> None:
        """Writes a table of sections after the end of the file, and points the header at it."""
        for number, section in enumerate(sections):
            SECTION_FORMAT.pack_into(self.content, self.file_size + number * SECTION_FORMAT.size, *section)
        UINT64.pack_into(self.content, _E_SHOFF, self.file_size)
        UINT16.pack_into(self.content, _E_SHNUM, len(sections))


def _copy_unwind_tables(image: _Image, index_offset: int) -> None:
    # Tables that lie after the index are copied with it.
    image.copy(index_offset, image.file_size)
    field_offset = index_offset + _EH_FRAME_PTR
    (distance_to_tables,) = INT32.unpack_from(image.content, field_offset)
    if distance_to_tables < 0:
        image.copy(field_offset + distance_to_tables, -distance_to_tables)


def _read_dynamic_tags(image: _Image, offset: int) -> dict[int, int]:
    image.copy(offset, _DYNAMIC_SECTION_BYTES)
    section = image.content[offset : offset + _DYNAMIC_SECTION_BYTES]
    whole_entries = section[: _round_down(len(section), _DYNAMIC_ENTRY.size)]
    tags = {}
    for tag, value in _DYNAMIC_ENTRY.iter_unpack(whole_entries):
        if tag == DT_NULL:
            break
        tags[tag] = value
    return tags


def _copy_exported_symbols(image: _Image, elf: Elf, tags: dict[int, int]) -> None:
    # glibc's loader has moved these addresses to where the library lies in the process.
    load_bias = 0
    if tags[DT_SYMTAB] >= image.load_address:
        load_bias = image.load_address - (elf.address_of(0) or 0)
    symbols_offset = elf.offset_of(tags[DT_SYMTAB] - load_bias)
    strings_offset = elf.offset_of(tags[DT_STRTAB] - load_bias)

    # Nothing gives the number of symbols, but linkers put the strings after them.
    room = max(0, strings_offset - symbols_offset)
    symbols_size = _round_down(room, SYMBOL_FORMAT.size)
    sections = [
        Section(SHT_DYNSYM, symbols_offset, symbols_size, link=_STRINGS_SECTION_NUMBER),
        Section(SHT_STRTAB, strings_offset, tags[DT_STRSZ]),
    ]
    for section in sections:
        image.copy(section.offset, section.size)
    image.set_sections(sections)


def _round_down(size: int, unit: int) -> int:
    return size - size % unit
