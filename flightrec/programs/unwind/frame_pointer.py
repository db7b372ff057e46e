"""Finding the frame pointer of a sleeping thread. /proc does not give that register.

It matters only if unwinding reaches a function that keeps its frame by it, before any frame that has saved it. It
then points at that function's frame record, whose second word is the address that the function returns to.
"""

import dataclasses
import itertools
import re
import struct
from collections.abc import Iterator

from flightrec.programs.unwind import cfi
from flightrec.programs.unwind.pause import COUNTER, FRAME_POINTER, STACK_POINTER, Snapshot
from flightrec.programs.unwind.unwinder import Memory, Unwound

_WORD_BYTES = 8
_RECORD_BYTES = 16
_PROLOGUE_BYTES = 96
_MOST_TRIALS = 32

# x86-64 instructions.
_RESERVES_STACK = re.compile(rb"\x48\x83\xec([\x00-\x7f])|\x48\x81\xec(...\x00)", re.DOTALL)
_DIRECT_CALL = re.compile(rb"\xe8(....)\Z", re.DOTALL)
_INDIRECT_CALL = re.compile(
    rb"\xff(?:[\xd0-\xd7\x10-\x17]|[\x14\x50-\x57].|\x54..|[\x15\x90-\x97]....|[\x14\x94].....)\Z", re.DOTALL
)
_LINKAGE_STUB = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?\xf2?\xff\x25(....)", re.DOTALL)
_LONGEST_CALL_BYTES = 7
_LONGEST_STUB_BYTES = 11


def with_frame_pointer(memory: Memory, snapshot: Snapshot) -> Snapshot:
    """The snapshot, with that register if unwinding needs it and it can be found."""
    frames = list(memory.stack(snapshot))
    if not frames or _is_outermost(frames[-1]) or FRAME_POINTER in frames[-1].registers:
        return snapshot
    trials = []
    for address in itertools.islice(_candidates(memory, snapshot, frames[-1]), _MOST_TRIALS):
        trial = dataclasses.replace(snapshot, registers=snapshot.registers | {FRAME_POINTER: address})
        *_, last = memory.stack(trial)
        if _is_outermost(last):
            return trial
        trials.append(trial)
    return trials[0] if trials else snapshot


def _is_outermost(frame: Unwound) -> bool:
    """A thread's first function says in its table that it has no caller."""
    return frame.row is not None and frame.row.rules.get(COUNTER) == (cfi.UNDEFINED, 0)


def _candidates(memory: Memory, snapshot: Snapshot, frame: Unwound) -> Iterator[int]:
    """The places that may be the frame's record, the likeliest first."""
    function = memory.function_start(frame)
    above_locals = frame.registers[STACK_POINTER] + _size_of_locals(memory, function, frame.registers[COUNTER])
    usual_place = above_locals + _size_of_saved_registers(frame.row)
    end = snapshot.start + len(snapshot.stack) - _RECORD_BYTES
    # A function that was reached by a tail call has a caller that called something else, so any call will do here.
    if usual_place <= end and _follows_a_call(memory, memory.word(snapshot, usual_place + _WORD_BYTES), None):
        yield usual_place
    # The frame has grown as it ran, and may hold return addresses that earlier calls left there.
    for address in range(above_locals, end, _WORD_BYTES):
        if _follows_a_call(memory, memory.word(snapshot, address + _WORD_BYTES), function):
            yield address


def _size_of_locals(memory: Memory, function: int | None, counter: int) -> int:
    if function is None:
        return 0
    prologue = memory.read(function, min(_PROLOGUE_BYTES, counter - function))
    match = _RESERVES_STACK.search(prologue)
    return int.from_bytes(match[1] or match[2], "little") if match else 0


def _size_of_saved_registers(row: cfi.Row | None) -> int:
    lowest = -_RECORD_BYTES
    for how, offset in row.rules.values() if row else ():
        if how == cfi.SAVED_AT_OFFSET and isinstance(offset, int):
            lowest = min(lowest, offset)
    return -lowest - _RECORD_BYTES


def _follows_a_call(memory: Memory, address: int, function: int | None) -> bool:
    """Whether the instruction before `address` may have called `function`. None is any function."""
    if not memory.is_code(address - 1):
        return False
    code = memory.read(address - _LONGEST_CALL_BYTES, _LONGEST_CALL_BYTES)
    if _INDIRECT_CALL.search(code):
        return True
    call = _DIRECT_CALL.search(code)
    if call is None:
        return False
    target = address + _displacement(call[1])
    return function is None or function in (target, _behind_the_stub(memory, target))


def _behind_the_stub(memory: Memory, address: int) -> int | None:
    """A call into another library goes through a stub, which jumps to an address in a table."""
    stub = _LINKAGE_STUB.match(memory.read(address, _LONGEST_STUB_BYTES)) if memory.is_code(address) else None
    if stub is None:
        return None
    entry = address + stub.end() + _displacement(stub[1])
    return int.from_bytes(memory.read(entry, _WORD_BYTES), "little")


def _displacement(operand: bytes) -> int:
    return int(struct.unpack("<i", operand)[0])
