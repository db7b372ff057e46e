"""Finds the loops of a Python file. They tell a rank that has left a loop from one that makes another call in it."""

import ast
import warnings
from collections.abc import Sequence

_LOOPS = (ast.For, ast.AsyncFor, ast.While)
# Parsing takes about a second for this many, and a capture must not wait longer.
_MOST_LINES = 20_000

# The parser warns of doubtful source under this name, and our standard error is the job's.
warnings.filterwarnings("ignore", module="<unknown>")


class Loops:
    """The loops of one file. One that cannot be parsed has none."""

    def __init__(self, lines: Sequence[bytes]) -> None:
        self._line_ranges = _find_line_ranges(lines)

    def end_of_loop_around(self, line: int) -> int:
        """Returns the last line of the innermost loop around that line, or 0 if there is none."""
        return min((lines[-1] for lines in self._line_ranges if line in lines), default=0)


def _find_line_ranges(lines: Sequence[bytes]) -> list[range]:
    if len(lines) > _MOST_LINES:
        return []
    try:
        tree = ast.parse(b"\n".join(lines))
    except (SyntaxError, ValueError, RecursionError):  # The job may run a newer Python than this one.
        return []

    ranges = []
    for node in ast.walk(tree):
        if isinstance(node, _LOOPS):
            ranges.append(range(node.lineno, (node.end_lineno or node.lineno) + 1))
    return ranges
