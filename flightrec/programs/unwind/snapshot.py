"""A copy of one thread's registers and stack."""

from collections.abc import Callable
from dataclasses import dataclass

from flightrec.programs.unwind.registers import STACK_POINTER, Registers

ReadMemory = Callable[[int, int], bytes]  # It takes an address and a size.

_RED_ZONE_BYTES = 128  # A function may keep this much below the stack pointer.
_COPIED_BYTES = 256 << 10


@dataclass(frozen=True)
class Snapshot:
    registers: Registers
    start: int  # The address of the first byte that was copied.
    stack: bytes


def copy_stack(registers: Registers, read_stack: ReadMemory) -> Snapshot:
    """Returns a snapshot of the thread that has these registers."""
    start = registers[STACK_POINTER] - _RED_ZONE_BYTES
    return Snapshot(registers, start, read_stack(start, _COPIED_BYTES))
