"""Reads the numbers of DWARF's encodings, one after another."""

import mmap
import struct

from flightrec.programs.unwind import dwarf

Bytes = bytes | mmap.mmap

UINT16 = struct.Struct("<H")
UINT32 = struct.Struct("<I")
UINT64 = struct.Struct("<Q")
INT16 = struct.Struct("<h")
INT32 = struct.Struct("<i")
INT64 = struct.Struct("<q")

_FIXED_POINTER_FORMATS = {
    dwarf.DW_EH_PE_absptr: UINT64,
    dwarf.DW_EH_PE_udata2: UINT16,
    dwarf.DW_EH_PE_udata4: UINT32,
    dwarf.DW_EH_PE_udata8: UINT64,
    dwarf.DW_EH_PE_sdata2: INT16,
    dwarf.DW_EH_PE_sdata4: INT32,
    dwarf.DW_EH_PE_sdata8: INT64,
}

# LEB128 has seven bits of a number in each byte, the lowest first.
_LEB_BITS_PER_BYTE = 7
_LEB_VALUE_MASK = 0x7F
_LEB_CONTINUES_BIT = 0x80
_LEB_SIGN_BIT = 0x40
_LEB_MOST_BITS = 70  # Damaged tables must not make a number go on for ever.


class Cursor:
    """A position in some bytes. Reading past their end raises IndexError or struct.error."""

    def __init__(self, content: Bytes, offset: int = 0, *, content_address: int = 0) -> None:
        """`content_address` is the address of offset 0, which only relative pointers need."""
        self._content = content
        self._content_address = content_address
        self.offset = offset

    def read_byte(self) -> int:
        value = self._content[self.offset]
        self.offset += 1
        return value

    def read_fixed(self, number_format: struct.Struct) -> int:
        (value,) = number_format.unpack_from(self._content, self.offset)
        self.offset += number_format.size
        return int(value)

    def read_leb128(self, *, signed: bool = False) -> int:
        value = 0
        bits = 0
        while True:
            byte = self.read_byte()
            value |= (byte & _LEB_VALUE_MASK) << bits
            bits += _LEB_BITS_PER_BYTE
            if not byte & _LEB_CONTINUES_BIT or bits > _LEB_MOST_BITS:
                break
        if signed and byte & _LEB_SIGN_BIT:
            return value - (1 << bits)
        return value

    def read_block(self) -> bytes:
        """Reads a size, and then that many bytes."""
        size = self.read_leb128()
        start = self.offset
        self.offset += size
        return self._content[start : self.offset]

    def read_string(self) -> str:
        text = read_c_string(self._content, self.offset).decode()
        self.offset += len(text) + 1
        return text

    def read_pointer(self, encoding: int) -> int:
        base = 0
        if encoding & dwarf.POINTER_BASE_MASK == dwarf.DW_EH_PE_pcrel:
            base = self._content_address + self.offset
        pointer_format = encoding & dwarf.POINTER_FORMAT_MASK
        if pointer_format in _FIXED_POINTER_FORMATS:
            return base + self.read_fixed(_FIXED_POINTER_FORMATS[pointer_format])
        return base + self.read_leb128(signed=pointer_format == dwarf.DW_EH_PE_sleb128)


def read_c_string(content: Bytes, offset: int) -> bytes:
    end = content.find(b"\0", offset)
    return content[offset:end]
