"""`.eh_frame`: for an address in a library, where the caller's registers are. See DWARF 5, section 6.4.

The libraries that parse it read the whole section first, which for libtorch takes longer than a capture may.
"""

import bisect
import struct
from dataclasses import dataclass, field

from flightrec.programs.unwind.elf import Bytes, Elf

# A rule is how to get a value, and what with.
SAVED_AT_OFFSET, IS_OFFSET, IN_REGISTER, SAVED_AT_EXPRESSION, IS_EXPRESSION, UNDEFINED = range(6)
Rule = tuple[int, int | bytes]

_FIXED = {0: "<Q", 2: "<H", 3: "<I", 4: "<Q", 10: "<h", 11: "<i", 12: "<q"}
_SORTED_TABLE = b"\x01\x1b\x03\x3b"  # The one form of the index that linkers write.


class Cursor:
    def __init__(self, content: Bytes, at: int, shift: int = 0) -> None:
        """`shift` turns an offset into an address."""
        self.content, self.at, self._shift = content, at, shift

    def fixed(self, form: str) -> int:
        (value,) = struct.unpack_from(form, self.content, self.at)
        self.at += struct.calcsize(form)
        return int(value)

    def leb(self, *, signed: bool = False) -> int:
        value = bits = 0
        while True:
            byte = self.fixed("B")
            value, bits = value | (byte & 0x7F) << bits, bits + 7
            if byte < 0x80 or bits > 70:
                return value - (1 << bits) if signed and byte & 0x40 else value

    def block(self) -> bytes:
        size = self.leb()
        self.at += size
        return self.content[self.at - size : self.at]

    def pointer(self, encoding: int) -> int:
        base, form = self.at + self._shift if encoding & 0x70 == 0x10 else 0, encoding & 0xF
        return base + (self.fixed(_FIXED[form]) if form in _FIXED else self.leb(signed=form == 9))


@dataclass
class Row:
    """The rules at one address. The frame's base is the stack pointer before the call."""

    start: int = 0  # Of the function.
    is_a_signal: bool = False
    base: tuple[int, int] | bytes = (0, 0)  # A register and an offset, or an expression.
    rules: dict[int, Rule] = field(default_factory=dict)


def row_at(elf: Elf, address: int) -> Row | None:
    """None where the library has no table for that address."""
    if elf.unwind_index is None or elf.content[(at := elf.offset_of(elf.unwind_index)) : at + 4] != _SORTED_TABLE:
        return None
    count = Cursor(elf.content, at + 8).fixed("<I")

    def entry(number: int, column: int = 0) -> int:
        return (elf.unwind_index or 0) + Cursor(elf.content, at + 12 + 8 * number + 4 * column).fixed("<i")

    if not (after := bisect.bisect_right(range(count), address, key=entry)):
        return None
    offset = elf.offset_of(own := entry(after - 1, 1))
    cursor = Cursor(elf.content, offset, own - offset)
    end = offset + 4 + cursor.fixed("<I")
    machine = _Machine(Cursor(elf.content, offset + 4 - cursor.fixed("<I")))
    start = machine.row.start = cursor.pointer(machine.encoding)
    if address >= start + cursor.pointer(machine.encoding & 0xF):
        return None
    if machine.has_extras:
        cursor.block()
    machine.run(cursor, end, address - start)
    return machine.row


class _Machine:
    def __init__(self, common: Cursor) -> None:
        """From the entry that a library's functions have in common."""
        end = common.at + 4 + common.fixed("<I")
        common.at += 5
        letters = common.content[common.at : common.content.find(b"\0", common.at)].decode()
        common.at += len(letters) + 1
        self._code_unit, self._data_unit, _ = common.leb(), common.leb(signed=True), common.leb()
        self.has_extras, self.encoding, self.row = letters.startswith("z"), 0, Row(is_a_signal="S" in letters)
        extras = Cursor(common.block() if self.has_extras else b"", 0)
        for letter in (letter for letter in letters if letter in "LPR"):
            encoding = extras.fixed("B")
            self.encoding = encoding if letter == "R" else self.encoding
            if letter == "P":
                extras.pointer(encoding)
        self._remembered: list[tuple[tuple[int, int] | bytes, dict[int, Rule]]] = []
        self._first: dict[int, Rule] = {}
        self.run(common, end, 0)
        self._first = dict(self.row.rules)

    def run(self, cursor: Cursor, end: int, into_the_function: int) -> None:
        while cursor.at < end and into_the_function >= 0:
            code = cursor.fixed("B")
            if code >> 6 == 1 or code in (2, 3, 4):
                step = code & 0x3F if code >> 6 else cursor.fixed(("B", "<H", "<I")[code - 2])
                into_the_function -= step * self._code_unit
            elif code in (0x0A, 0x0B, 0x0C, 0x0D, 0x0E, 0x0F, 0x12, 0x13):
                self._change_the_base(code, cursor)
            elif code == 0x2E:  # The size of the arguments.
                cursor.leb()
            elif code:
                register = code & 0x3F if code >> 6 else cursor.leb()
                rule = self._rule(code & 0xC0 or code, register, cursor)
                self.row.rules.pop(register, None)
                self.row.rules |= {} if rule is None else {register: rule}

    def _change_the_base(self, code: int, cursor: Cursor) -> None:
        row = self.row
        register, offset = row.base if isinstance(row.base, tuple) else (0, 0)
        if code == 0x0A:
            self._remembered.append((row.base, dict(row.rules)))
        elif code == 0x0B:
            row.base, row.rules = self._remembered.pop()
        elif code == 0x0F:
            row.base = cursor.block()
        else:
            register = cursor.leb() if code in (0x0C, 0x0D, 0x12) else register
            if code != 0x0D:
                offset = cursor.leb(signed=True) * self._data_unit if code in (0x12, 0x13) else cursor.leb()
            row.base = register, offset

    def _rule(self, code: int, register: int, cursor: Cursor) -> Rule | None:
        """None: the register keeps its value."""
        match code:
            case 0x80 | 0x05 | 0x11:
                return SAVED_AT_OFFSET, cursor.leb(signed=code == 0x11) * self._data_unit
            case 0x14 | 0x15:
                return IS_OFFSET, cursor.leb(signed=code == 0x15) * self._data_unit
            case 0xC0 | 0x06:
                return self._first.get(register)
            case 0x07:
                return UNDEFINED, 0
            case 0x08:
                return None
            case 0x09:
                return IN_REGISTER, cursor.leb()
            case 0x10 | 0x16:
                return SAVED_AT_EXPRESSION if code == 0x10 else IS_EXPRESSION, cursor.block()
        raise ValueError(f"unknown unwind instruction {code:#x}")
