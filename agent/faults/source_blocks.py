"""Finds the blocks of Python source that a line is in."""

import ast
from typing import NamedTuple

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
LOOPS = (ast.For, ast.AsyncFor, ast.While)
WITHS = (ast.With, ast.AsyncWith)

_PARTS_WITH_STATEMENTS = ("body", "handlers", "orelse", "finalbody", "cases")


class Block(NamedTuple):
    statement: ast.AST
    # The statement's field that holds the line. It is "items" for the first lines of a `with`, and otherwise empty if
    # no statement inside holds the line.
    part: str

    @property
    def is_clean_up(self) -> bool:
        """Whether the line runs after an exception: in an `except`, in a `finally`, or as a `with` is left."""
        return isinstance(self.statement, ast.ExceptHandler) or self.part in ("finalbody", "items")

    @property
    def handlers(self) -> list[ast.ExceptHandler]:
        """The `except` clauses of this statement that an exception from the line would meet."""
        if self.part != "body":
            return []
        return getattr(self.statement, "handlers", [])


def blocks_around(source: bytes, line: int) -> list[Block] | None:
    """Returns the blocks within the line's own function, innermost first, or None if the source cannot be parsed."""
    if not source:
        return None
    try:
        node: ast.AST | None = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return None

    blocks: list[Block] = []
    while node is not None:
        # The blocks around a function's definition are not running when the function is.
        if isinstance(node, FUNCTIONS):
            blocks.clear()
        part, inner = _find_part(node, line)
        blocks.insert(0, Block(node, part))
        node = inner
    return blocks


def is_in_handler_within_loop(source: bytes, line: int) -> bool:
    """Returns whether the line is in an `except` whose `try` is in a loop of the same function."""
    is_in_handler = False
    for block in blocks_around(source, line) or ():
        if is_in_handler and isinstance(block.statement, LOOPS):
            return True
        if isinstance(block.statement, ast.ExceptHandler):
            is_in_handler = True
    return False


def _find_part(node: ast.AST, line: int) -> tuple[str, ast.AST | None]:
    """Returns the node's part that holds the line, and the statement in that part that does."""
    if isinstance(node, WITHS) and line < node.body[0].lineno:
        return "items", None
    for part in _PARTS_WITH_STATEMENTS:
        statements = getattr(node, part, None)
        if not isinstance(statements, list):
            continue
        for statement in statements:
            if _spans(statement, line):
                return part, statement
    return "", None


def _spans(node: ast.AST, line: int) -> bool:
    # A `case` has no line numbers of its own.
    if isinstance(node, ast.match_case):
        return any(_spans(statement, line) for statement in node.body)
    first_line: int = getattr(node, "lineno", 0)
    last_line: int = getattr(node, "end_lineno", 0)
    return first_line <= line <= last_line
