"""Tells from a frame's bytecode whether it can still recover from the exception that it is handling.

The agent needs this where it has no source to read.
"""

from __future__ import annotations

import dis
from types import FrameType

# These are the starts of the names of instructions.
_RAISES = ("RAISE_VARARGS", "RERAISE", "WITH_EXCEPT_START")
_RECOVERS = ("POP_EXCEPT", "RETURN_")
_ALWAYS_JUMPS = ("JUMP_ABSOLUTE", "JUMP_BACKWARD", "JUMP_FORWARD")

_EXIT_FUNCTIONS = ("exit", "_exit")


def cannot_recover(frame: FrameType) -> bool:
    """Returns whether every path from the frame's current instruction raises or exits."""
    instructions = list(dis.get_instructions(frame.f_code))
    index_at = {instruction.offset: index for index, instruction in enumerate(instructions)}
    to_visit = [_current_index(index_at, frame.f_lasti)]
    visited = set()
    while to_visit:
        index = to_visit.pop()
        if index in visited or index == len(instructions):
            continue
        visited.add(index)
        instruction = instructions[index]
        if instruction.opname.startswith(_RECOVERS):
            return False
        if _raises_or_exits(instruction):
            continue
        if _may_jump(instruction):
            to_visit.append(index_at.get(instruction.argval, index))
        if not instruction.opname.startswith(_ALWAYS_JUMPS):
            to_visit.append(index + 1)
    return True


def _current_index(index_at: dict[int, int], current_offset: int) -> int:
    """Returns the last instruction that starts at the offset or before it. The offset may be that of a cache slot."""
    started = [index for offset, index in index_at.items() if offset <= current_offset]
    return max(started, default=0)


def _raises_or_exits(instruction: dis.Instruction) -> bool:
    if instruction.opname.startswith(_RAISES):
        return True
    return instruction.opcode in dis.hasname and instruction.argval in _EXIT_FUNCTIONS


def _may_jump(instruction: dis.Instruction) -> bool:
    return "JUMP" in instruction.opname or instruction.opname == "FOR_ITER"
