"""The registers of x86-64, by the numbers that DWARF gives them."""

Registers = dict[int, int]  # Values by register number. Those that are not known are left out.

WORD_BYTES = 8

_NAMES_IN_DWARF_ORDER = "rax rdx rcx rbx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15 rip"
REGISTER_NAMES = _NAMES_IN_DWARF_ORDER.split()

FRAME_POINTER = REGISTER_NAMES.index("rbp")
STACK_POINTER = REGISTER_NAMES.index("rsp")
PROGRAM_COUNTER = REGISTER_NAMES.index("rip")


def dwarf_numbers(names: str) -> list[int]:
    """Returns the number of each register in a list of names that spaces separate."""
    return [REGISTER_NAMES.index(name) for name in names.split()]
