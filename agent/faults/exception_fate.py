"""What will become of an exception that a thread is in the middle of, according to the source around it."""

import ast
import enum
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_WITHS = (ast.With, ast.AsyncWith)
# Context managers that never replace an exception, by the last part of their names. Any other may.
_LETS_IT_PASS = re.compile(
    r"open|closing|nullcontext|suppress|TemporaryDirectory|(?:Named)?TemporaryFile|tqdm|phase"
    r"|(?:\w*_)?(?:lock|mutex)|\w*Lock"
    r"|no_grad|enable_grad|set_grad_enabled|inference_mode|autocast|detect_anomaly|sdpa_kernel|device|stream"
    r"|no_sync|join|Join|accumulate|summon_full_params|profile|record_function"
)


class Fate(enum.IntEnum):
    """Of the blocks on an exception's way, the highest decides."""

    PRINTED = 0  # It goes on up, with its message.
    SILENCED = 1  # The program fails, but may never print this message.
    HANDLED = 2  # The program can recover.


@dataclass(frozen=True)
class _Block:
    """One of the blocks that a line is in."""

    statement: ast.AST
    part: str  # The statement's field that holds the line, or `items` for the first lines of a `with`.


def fate_in_clean_up(source: bytes, line: int, types: Collection[str]) -> Fate:
    """For the frame that has the exception now. `types` names its class and that one's bases."""
    blocks = _blocks_around(source, line)
    if blocks is None:
        return Fate.HANDLED
    # A `try` inside the clean-up is for later exceptions, and does not catch this one.
    while blocks and not _is_clean_up(blocks[0]):
        del blocks[0]
    return max((_fate_in(block, types) for block in blocks), default=Fate.HANDLED)


def fate_in_caller(source: bytes, line: int, types: Collection[str]) -> Fate:
    """For a frame that the exception has yet to reach."""
    blocks = _blocks_around(source, line)
    if blocks is None:
        return Fate.SILENCED
    return max((_fate_in(block, types) for block in blocks if not _is_clean_up(block)), default=Fate.PRINTED)


def fate_in_library(source: bytes, line: int, types: Collection[str]) -> Fate:
    """For a library's frame that it has yet to reach. Outside a loop, a handler may only be there to report it."""
    blocks = _blocks_around(source, line)
    if blocks is None:
        return Fate.SILENCED
    fate = Fate.PRINTED
    for index, block in enumerate(blocks):
        if not _is_clean_up(block):
            can_try_again = any(isinstance(outer.statement, _LOOPS) for outer in blocks[index + 1 :])
            at_most = Fate.HANDLED if can_try_again else Fate.SILENCED
            fate = max(fate, min(_fate_in(block, types), at_most))
    return fate


def may_silence(source: bytes, line: int) -> bool:
    """Whether a handler around this line has a `raise ... from None`."""
    for block in _blocks_around(source, line) or ():
        for handler in getattr(block.statement, "handlers", ()) if block.part == "body" else ():
            if any(map(_is_raise_from_none, ast.walk(handler))):
                return True
    return False


def _blocks_around(source: bytes, line: int) -> list[_Block] | None:
    """Innermost first, within the line's own function. None if the source cannot be read."""
    try:
        node: ast.AST | None = ast.parse(source) if source else None
    except (SyntaxError, ValueError, RecursionError):
        return None
    if node is None:
        return None
    blocks: list[_Block] = []
    while node is not None:
        if isinstance(node, _FUNCTIONS):
            blocks.clear()
        part, inner = _part_with(node, line)
        blocks.insert(0, _Block(node, part))
        node = inner
    return blocks


def _part_with(node: ast.AST, line: int) -> tuple[str, ast.AST | None]:
    if isinstance(node, _WITHS) and line < node.body[0].lineno:
        return "items", None
    for part in ("body", "handlers", "orelse", "finalbody", "cases"):
        statements = getattr(node, part, None)
        for inner in statements if isinstance(statements, list) else ():
            if _spans(inner, line):
                return part, inner
    return "", None


def _spans(node: ast.AST, line: int) -> bool:
    if isinstance(node, ast.match_case):
        return any(_spans(statement, line) for statement in node.body)
    return getattr(node, "lineno", 0) <= line <= getattr(node, "end_lineno", 0)


def _is_clean_up(block: _Block) -> bool:
    return isinstance(block.statement, ast.ExceptHandler) or block.part in ("finalbody", "items")


def _fate_in(block: _Block, types: Collection[str]) -> Fate:
    statement = block.statement
    if isinstance(statement, ast.ExceptHandler):
        return _fate_in_handler(statement)
    if isinstance(statement, _WITHS):
        contexts = [item.context_expr for item in statement.items]
        if any(_suppresses(context, types) for context in contexts):
            return Fate.HANDLED
        is_leaving = block.part == "items"
        return Fate.PRINTED if is_leaving or all(map(_lets_it_pass, contexts)) else Fate.SILENCED
    if block.part == "body" and _is_loop_of_attempts(statement):
        return Fate.HANDLED
    if any(_ways_out(getattr(statement, "finalbody", []))):
        return Fate.HANDLED
    if block.part == "body":
        for handler in getattr(statement, "handlers", ()):
            if _may_catch(handler.type, types):
                return _fate_in_handler(handler)
    return Fate.PRINTED


def _fate_in_handler(handler: ast.ExceptHandler) -> Fate:
    last = handler.body[-1]
    if any(_ways_out(handler.body)):
        return Fate.HANDLED
    if isinstance(last, ast.Raise):
        return Fate.SILENCED if any(map(_is_raise_from_none, ast.walk(handler))) else Fate.PRINTED
    call = last.value if isinstance(last, ast.Expr) else None
    exits = isinstance(call, ast.Call) and ast.unparse(call.func).endswith("exit")
    return Fate.SILENCED if exits else Fate.HANDLED


def _ways_out(nodes: Collection[ast.AST], *, in_a_loop: bool = False) -> Iterator[ast.AST]:
    """The statements that leave a block without raising."""
    for node in nodes:
        if isinstance(node, ast.Return) or (isinstance(node, ast.Break | ast.Continue) and not in_a_loop):
            yield node
        elif not isinstance(node, _FUNCTIONS):
            inner = list(ast.iter_child_nodes(node))
            yield from _ways_out(inner, in_a_loop=in_a_loop or isinstance(node, _LOOPS))


def _may_catch(caught: ast.expr | None, types: Collection[str]) -> bool:
    if caught is None:
        return True
    if isinstance(caught, ast.Tuple):
        return any(_may_catch(each, types) for each in caught.elts)
    name = ast.unparse(caught).rpartition(".")[2]
    if name in ("IOError", "EnvironmentError"):
        name = "OSError"
    # Any other name, such as RETRYABLE or socket.timeout, may stand for any class.
    is_a_class_name = name.lstrip("_")[:1].isupper() and not name.isupper()
    return name in types or not is_a_class_name


def _suppresses(context: ast.expr, types: Collection[str]) -> bool:
    if not isinstance(context, ast.Call) or not ast.unparse(context.func).endswith("suppress"):
        return False
    return any(_may_catch(caught, types) for caught in context.args)


def _lets_it_pass(context: ast.expr) -> bool:
    named = context.func if isinstance(context, ast.Call) else context
    return bool(_LETS_IT_PASS.fullmatch(ast.unparse(named).rpartition(".")[2]))


def _is_loop_of_attempts(statement: ast.AST) -> bool:
    """tenacity and stamina retry by `for attempt in ...: with attempt: ...`."""
    if not isinstance(statement, ast.For | ast.AsyncFor) or not isinstance(statement.body[0], _WITHS):
        return False
    context = statement.body[0].items[0].context_expr
    return len(statement.body) == 1 and ast.unparse(context) == ast.unparse(statement.target)


def _is_raise_from_none(node: ast.AST) -> bool:
    return isinstance(node, ast.Raise) and isinstance(node.cause, ast.Constant)
