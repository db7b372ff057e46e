"""DWARF's numbers, expressions and call frame instructions, on hand-made bytes."""

import pytest

from flightrec.programs.unwind import dwarf
from flightrec.programs.unwind.cursor import Cursor
from flightrec.programs.unwind.expressions import evaluate
from flightrec.programs.unwind.registers import FRAME_POINTER, PROGRAM_COUNTER, STACK_POINTER
from flightrec.programs.unwind.row import CfaRule, Row, Rule, RuleKind
from flightrec.programs.unwind.row_builder import RowBuilder

# At a function's first address, the return address is on top of the stack.
AT_ENTRY = [
    (dwarf.DW_CFA_def_cfa, STACK_POINTER, 8),
    (dwarf.DW_CFA_offset | PROGRAM_COUNTER, 1),
]
# The function begins with `push rbp` in one byte, and then `mov rbp, rsp` in three.
PROLOGUE = [
    (dwarf.DW_CFA_advance_loc | 1,),
    (dwarf.DW_CFA_def_cfa_offset, 16),
    (dwarf.DW_CFA_offset | FRAME_POINTER, 2),
    (dwarf.DW_CFA_advance_loc | 3,),
    (dwarf.DW_CFA_def_cfa_register, FRAME_POINTER),
]


def encode(instructions):
    return b"".join(bytes(instruction) for instruction in instructions)


def row_at(offset, instructions):
    row = Row()
    builder = RowBuilder(row, code_unit=1, data_unit=-8)
    initial = encode(AT_ENTRY)
    builder.run_initial_instructions(Cursor(initial), len(initial))
    own = encode(instructions)
    builder.run(Cursor(own), len(own), offset_in_function=offset)
    return row


@pytest.mark.parametrize(
    ("content", "signed", "number"),
    [
        (b"\x7f", False, 127),
        (b"\x7f", True, -1),
        (b"\x81\x01", False, 129),
        (b"\x80\x7f", True, -128),
    ],
)
def test_leb128_is_decoded(content, signed, number):
    assert Cursor(content).read_leb128(signed=signed) == number


def test_a_relative_pointer_counts_from_its_own_address():
    cursor = Cursor(b"\0\0\xf0\xff\xff\xff", offset=2, content_address=1000)

    assert cursor.read_pointer(dwarf.DW_EH_PE_pcrel | dwarf.DW_EH_PE_sdata4) == 1002 - 16


@pytest.mark.parametrize(
    ("offset", "cfa"),
    [
        (0, CfaRule(STACK_POINTER, 8)),
        (1, CfaRule(STACK_POINTER, 16)),
        (3, CfaRule(STACK_POINTER, 16)),
        (4, CfaRule(FRAME_POINTER, 16)),
    ],
)
def test_each_address_of_a_prologue_has_its_own_row(offset, cfa):
    assert row_at(offset, PROLOGUE).cfa == cfa


def test_a_row_gives_the_callers_registers():
    memory = {1000: 2000, 1008: 0xABC}
    registers = {STACK_POINTER: 900, FRAME_POINTER: 1000, PROGRAM_COUNTER: 4}

    caller = row_at(4, PROLOGUE).caller_registers(registers, memory.get)

    assert caller == {STACK_POINTER: 1016, FRAME_POINTER: 2000, PROGRAM_COUNTER: 0xABC}


def test_the_rules_of_an_early_return_do_not_hold_after_it():
    early_return = [
        (dwarf.DW_CFA_remember_state,),
        (dwarf.DW_CFA_def_cfa, STACK_POINTER, 8),
        (dwarf.DW_CFA_restore | FRAME_POINTER,),
        (dwarf.DW_CFA_advance_loc1, 1),
        (dwarf.DW_CFA_restore_state,),
    ]

    in_the_return = row_at(4, PROLOGUE + early_return)
    after_it = row_at(5, PROLOGUE + early_return)

    assert in_the_return.rules == {PROGRAM_COUNTER: Rule(RuleKind.SAVED_AT_OFFSET, -8)}
    assert after_it == row_at(4, PROLOGUE)


def test_an_unknown_instruction_is_refused():
    with pytest.raises(ValueError, match="unknown unwind instruction 0x3f"):
        row_at(0, [(0x3F, 0)])


def test_an_expression_reads_registers_and_memory():
    operations = [
        (dwarf.DW_OP_breg0 + STACK_POINTER, 8),
        (dwarf.DW_OP_deref,),
        (dwarf.DW_OP_lit0 + 3,),
        (dwarf.DW_OP_minus,),
    ]
    memory = {108: 50}

    assert evaluate(encode(operations), [], {STACK_POINTER: 100}, memory.get) == 47
