"""Evaluates DWARF expressions, with the operations that signal frames, realigned stacks and linkage tables use."""

import operator
from collections.abc import Callable

from flightrec.programs.unwind import dwarf
from flightrec.programs.unwind.cursor import Cursor
from flightrec.programs.unwind.registers import Registers

ReadWord = Callable[[int], int]  # It takes an address.

_BINARY_OPERATIONS: dict[int, Callable[[int, int], int]] = {
    dwarf.DW_OP_and: operator.and_,
    dwarf.DW_OP_minus: operator.sub,
    dwarf.DW_OP_mul: operator.mul,
    dwarf.DW_OP_plus: operator.add,
    dwarf.DW_OP_shl: operator.lshift,
    dwarf.DW_OP_ge: operator.ge,
}


def evaluate(expression: bytes, stack: list[int], registers: Registers, read_word: ReadWord) -> int:
    """Runs the expression on the stack of values, and returns the top one.

    Raises LookupError for an operation or a register that is not known.
    """
    cursor = Cursor(expression)
    while cursor.offset < len(expression):
        opcode = cursor.read_byte()
        if dwarf.DW_OP_breg0 <= opcode <= dwarf.DW_OP_breg31:
            register = opcode - dwarf.DW_OP_breg0
            value = registers[register] + cursor.read_leb128(signed=True)
        elif dwarf.DW_OP_lit0 <= opcode <= dwarf.DW_OP_lit31:
            value = opcode - dwarf.DW_OP_lit0
        elif opcode == dwarf.DW_OP_deref:
            value = read_word(stack.pop())
        elif opcode == dwarf.DW_OP_plus_uconst:
            value = stack.pop() + cursor.read_leb128()
        else:
            right = stack.pop()
            left = stack.pop()
            value = _BINARY_OPERATIONS[opcode](left, right)
        stack.append(value)
    return stack[-1]
