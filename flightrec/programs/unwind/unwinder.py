"""Walks a snapshot's stack, from the innermost frame to the outermost."""

import contextlib
import functools
from collections.abc import Iterator
from typing import NamedTuple

from flightrec.programs.memory_map import Mapping
from flightrec.programs.unwind.expressions import ReadWord
from flightrec.programs.unwind.library import BAD_DATA_ERRORS, Library, LibraryCache, file_key
from flightrec.programs.unwind.memory import ProcessMemory
from flightrec.programs.unwind.registers import FRAME_POINTER, PROGRAM_COUNTER, STACK_POINTER, WORD_BYTES, Registers
from flightrec.programs.unwind.row import CfaRule, Row, Rule, RuleKind
from flightrec.programs.unwind.snapshot import Snapshot

# A frame pointer points at a frame record: the caller's frame pointer, and then the return address.
FRAME_RECORD_BYTES = 2 * WORD_BYTES

_MOST_FRAMES = 4096

# Code that has no table, such as a compiler makes at run time, is taken to keep a frame pointer.
_FRAME_POINTER_ROW = Row(
    cfa=CfaRule(FRAME_POINTER, FRAME_RECORD_BYTES),
    rules={
        FRAME_POINTER: Rule(RuleKind.SAVED_AT_OFFSET, -FRAME_RECORD_BYTES),
        PROGRAM_COUNTER: Rule(RuleKind.SAVED_AT_OFFSET, -WORD_BYTES),
    },
)


class UnwoundFrame(NamedTuple):
    library: Library
    row: Row | None  # None if the library has no table for the frame's address.
    registers: Registers


class Unwinder:
    """Unwinds the threads of one process. It adds the libraries that it meets to `libraries`."""

    def __init__(self, memory: ProcessMemory, libraries: LibraryCache) -> None:
        self.memory = memory
        self._libraries = libraries

    def unwind(self, snapshot: Snapshot) -> Iterator[UnwoundFrame]:
        """Yields the frames, innermost first, for as long as they make sense."""
        with contextlib.suppress(*BAD_DATA_ERRORS):
            yield from self._walk(snapshot)

    def function_start(self, frame: UnwoundFrame) -> int | None:
        """Returns the address of the frame's function in the process, where the library's tables give it."""
        mapping = self.memory.find_code(frame.registers[PROGRAM_COUNTER] - 1)
        if mapping is None or frame.row is None or frame.library.elf is None:
            return None
        offset = frame.library.elf.offset_of(frame.row.function_start)
        return mapping.start + offset - mapping.offset

    def _walk(self, snapshot: Snapshot) -> Iterator[UnwoundFrame]:
        read_word = functools.partial(self.memory.read_word, snapshot)
        registers = snapshot.registers
        # The innermost frame, and one under a signal handler, were interrupted. Every other one has made a call.
        was_interrupted = True
        for _ in range(_MOST_FRAMES):
            address = registers[PROGRAM_COUNTER]
            if not was_interrupted:
                # A call that never returns may be its function's last instruction, so look inside the call.
                address -= 1
            mapping = self.memory.find_code(address)
            if mapping is None:
                if not was_interrupted:
                    return
                registers = _undo_wild_call(registers, read_word)
                was_interrupted = False
                continue

            library = self._library_of(mapping)
            own_row = library.row_at(address - mapping.start + mapping.offset)
            yield UnwoundFrame(library, own_row, registers)

            row = own_row or _FRAME_POINTER_ROW
            caller = row.caller_registers(registers, read_word)
            is_further_up = caller[STACK_POINTER] > registers[STACK_POINTER]
            # A signal handler may run on a stack of its own, anywhere in memory.
            if not is_further_up and not row.is_signal_frame:
                return
            registers = caller
            was_interrupted = row.is_signal_frame

    def _library_of(self, mapping: Mapping) -> Library:
        key = file_key(mapping)
        library = self._libraries.get(key)
        if library is None:
            library = Library(mapping, self.memory)
            self._libraries[key] = library
        return library


def _undo_wild_call(registers: Registers, read_word: ReadWord) -> Registers:
    """Returns the caller's registers after a call to an address that has no code.

    Nothing has run there, so the return address is still on top of the stack.
    """
    top = registers[STACK_POINTER]
    return registers | {
        PROGRAM_COUNTER: read_word(top),
        STACK_POINTER: top + WORD_BYTES,
    }
