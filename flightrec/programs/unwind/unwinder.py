"""Native stacks from snapshots. What is learned of a library serves every process that maps it."""

import bisect
import contextlib
import ctypes
import functools
import operator
import os
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from flightrec.programs.unwind import cfi
from flightrec.programs.unwind.elf import Elf, mapped
from flightrec.programs.unwind.loaded_elf import Mapping, loaded_elf
from flightrec.programs.unwind.pause import COUNTER, FRAME_POINTER, STACK_POINTER, Snapshot

_DEEPEST = 4096
_DAMAGE = (OSError, ValueError, LookupError, OverflowError, struct.error)
_OPERATORS: dict[int, Callable[[int, int], int]] = {
    0x1A: operator.and_,
    0x1C: operator.sub,
    0x1E: operator.mul,
    0x22: operator.add,
    0x24: operator.lshift,
    0x2A: operator.ge,
}
# For code with no table, such as a compiler makes at run time.
_BY_FRAME_POINTER = cfi.Row(
    base=(FRAME_POINTER, 16), rules={FRAME_POINTER: (cfi.SAVED_AT_OFFSET, -16), COUNTER: (cfi.SAVED_AT_OFFSET, -8)}
)


@dataclass
class Library:
    path: str
    root: str
    elf: Elf | None
    rows: dict[int, cfi.Row | None] = field(default_factory=dict)  # By offset in the file.

    def row_at(self, offset: int) -> cfi.Row | None:
        if offset not in self.rows:
            self.rows[offset] = None
            with contextlib.suppress(*_DAMAGE):
                if self.elf is not None and (address := self.elf.address_of(offset)) is not None:
                    self.rows[offset] = cfi.row_at(self.elf, address)
        return self.rows[offset]

    def name_of(self, row: cfi.Row | None) -> str:
        """Only once every stack has been unwound."""
        return "__restore_rt" if row and row.is_a_signal else self._names.get(row.start if row else -1, "???")

    @functools.cached_property
    def _names(self) -> dict[int, str]:
        with contextlib.suppress(*_DAMAGE):
            names = self.elf.names({row.start for row in self.rows.values() if row}, self.root) if self.elf else {}
            return {start: _demangled(name) for start, name in names.items()}
        return {}


class Unwound(NamedTuple):
    """One frame."""

    library: Library
    row: cfi.Row | None
    registers: dict[int, int]


class Memory:
    """One process's."""

    def __init__(self, pid: int, libraries: dict[object, Library]) -> None:
        self._libraries, self._root = libraries, f"/proc/{pid}/root"
        with open(f"/proc/{pid}/maps", "rb") as maps:
            mappings = [line.split(None, 5) for line in maps]
        self._mappings = mappings
        self._code = [fields for fields in mappings if fields[1][2:3] == b"x"]
        self._spans = [[int(end, 16) for end in fields[0].split(b"-")] for fields in self._code]
        self._ends = [(int(fields[0].partition(b"-")[2], 16), fields[4] != b"0") for fields in mappings]
        self._file = os.open(f"/proc/{pid}/mem", os.O_RDONLY)

    def close(self) -> None:
        os.close(self._file)

    def read(self, address: int, size: int) -> bytes:
        """As much as is there."""
        with contextlib.suppress(OSError, OverflowError):
            return os.pread(self._file, size, address)
        return b""

    def read_stack(self, address: int, size: int) -> bytes:
        """To the end of that mapping, and never from a file: its server could hold a paused thread for minutes."""
        index = bisect.bisect_right(self._ends, address, key=operator.itemgetter(0))
        end, is_a_file = self._ends[index] if index < len(self._ends) else (0, True)
        return b"" if is_a_file else self.read(address, min(size, end - address))

    def word(self, snapshot: Snapshot, address: int) -> int:
        """Past the copy are the outermost frames, or those under a signal handler. Those stay as they are."""
        at = address - snapshot.start
        copied = 0 <= at <= len(snapshot.stack) - 8
        return int(struct.unpack("<Q", snapshot.stack[at : at + 8] if copied else self.read(address, 8))[0])

    def is_code(self, address: int) -> bool:
        index = bisect.bisect_right(self._spans, address, key=operator.itemgetter(0)) - 1
        return index >= 0 and address < self._spans[index][1]

    def function_start(self, frame: Unwound) -> int | None:
        """Its address in the process, where the library's tables give it."""
        if frame.row is None or frame.library.elf is None:
            return None
        index = bisect.bisect_right(self._spans, frame.registers[COUNTER] - 1, key=operator.itemgetter(0)) - 1
        mapped_offset = int(self._code[index][2], 16)
        return self._spans[index][0] + frame.library.elf.offset_of(frame.row.start) - mapped_offset

    def stack(self, snapshot: Snapshot) -> Iterator[Unwound]:
        """Innermost first."""
        word = functools.partial(self.word, snapshot)
        registers, interrupted = snapshot.registers, True
        with contextlib.suppress(*_DAMAGE):
            for depth in range(_DEEPEST):
                # A call that does not return may be its function's last instruction.
                if (place := self._place(registers[COUNTER] - (not interrupted))) is None:
                    if depth and not interrupted:
                        return
                    top = registers[STACK_POINTER]  # A call through a wild pointer.
                    registers, interrupted = registers | {COUNTER: word(top), STACK_POINTER: top + 8}, False
                    continue
                yield Unwound(*place, registers)
                row = place[1] or _BY_FRAME_POINTER
                caller = _caller(row, registers, word)
                if caller[STACK_POINTER] <= registers[STACK_POINTER] and not row.is_a_signal:
                    return
                registers, interrupted = caller, row.is_a_signal

    def _mappings_of(self, file: list[bytes]) -> list[Mapping]:
        found = []
        for addresses, _, offset, *own_file in self._mappings:
            if own_file == file:
                start, _, end = addresses.partition(b"-")
                found.append(Mapping(int(start, 16), int(end, 16), int(offset, 16)))
        return found

    def _place(self, address: int) -> tuple[Library, cfi.Row | None] | None:
        index = bisect.bisect_right(self._spans, address, key=operator.itemgetter(0)) - 1
        if index < 0 or address >= self._spans[index][1]:
            return None
        (start, end), (_, _, offset, *key) = self._spans[index], self._code[index]
        if (library := self._libraries.get(tuple(key))) is None:
            path = os.fsdecode(key[2].rstrip(b"\n")) if key[2:] else ""
            library = self._libraries[tuple(key)] = Library(path, self._root, None)
            with contextlib.suppress(*_DAMAGE):
                if path == "[vdso]":
                    library.elf = Elf(self.read(start, end - start))
                elif path.endswith(" (deleted)") and not path.startswith(("/memfd:", "/dev/")):
                    library.elf = loaded_elf(self._mappings_of(key), self.read)
                elif os.path.isfile(self._root + path):
                    library.elf = Elf(mapped(self._root + path))
        return library, library.row_at(address - start + int(offset, 16))


def _caller(row: cfi.Row, registers: dict[int, int], word: Callable[[int], int]) -> dict[int, int]:
    base = (
        registers[row.base[0]] + row.base[1] if isinstance(row.base, tuple) else _value(row.base, [], registers, word)
    )
    caller = registers | {STACK_POINTER: base}
    for register, (how, what) in row.rules.items():
        if isinstance(what, bytes):
            value = _value(what, [base], registers, word)
        else:
            value = registers[what] if how == cfi.IN_REGISTER else base + what
        saved = how in (cfi.SAVED_AT_OFFSET, cfi.SAVED_AT_EXPRESSION)
        caller[register] = 0 if how == cfi.UNDEFINED else word(value) if saved else value
    return caller


def _value(expression: bytes, stack: list[int], registers: dict[int, int], word: Callable[[int], int]) -> int:
    """With the operations that signal frames, realigned stacks and linkage tables use."""
    cursor = cfi.Cursor(expression, 0)
    while cursor.at < len(expression):
        code = cursor.fixed("B")
        if 0x70 <= code < 0x90:
            stack.append(registers[code - 0x70] + cursor.leb(signed=True))
        elif 0x30 <= code < 0x50:
            stack.append(code - 0x30)
        elif code == 0x06:
            stack.append(word(stack.pop()))
        elif code == 0x23:
            stack.append(stack.pop() + cursor.leb())
        else:
            right = stack.pop()
            stack.append(_OPERATORS[code](stack.pop(), right))
    return stack[-1]


@functools.cache
def demangler() -> Callable[[bytes, None, None, None], bytes | None]:
    function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    function.restype = ctypes.c_char_p
    return function


def _demangled(name: bytes) -> str:
    bare = name.partition(b"@")[0]
    return ((bare.startswith(b"_Z") and demangler()(bare, None, None, None)) or bare).decode(errors="replace")
