"""Predicts what will become of an exception that a thread is in the middle of, from the source around it.

In each function, `types` names the exception's class and that one's bases.
"""

import ast
import enum
import itertools
import re
from collections.abc import Collection, Iterable

from flightrec.agent.faults.source_blocks import FUNCTIONS, LOOPS, WITHS, Block, blocks_around

# These context managers never replace an exception, and any other may. Each is known by the last part of its name.
_HARMLESS_CONTEXTS = re.compile(
    r"open|closing|nullcontext|suppress|TemporaryDirectory|(?:Named)?TemporaryFile|tqdm|phase"
    r"|(?:\w*_)?(?:lock|mutex)|\w*Lock"
    r"|no_grad|enable_grad|set_grad_enabled|inference_mode|autocast|detect_anomaly|sdpa_kernel|device|stream"
    r"|no_sync|join|Join|accumulate|summon_full_params|profile|record_function"
)
_OTHER_NAMES_OF_OSERROR = ("IOError", "EnvironmentError")


class Fate(enum.IntEnum):
    """What a block does to an exception. Of the blocks on the exception's way, the highest decides."""

    PRINTED = 0  # It goes on up, with its message.
    SILENCED = 1  # The program fails, but may never print this message.
    HANDLED = 2  # The program can recover.


def fate_in_clean_up(source: bytes, line: int, types: Collection[str]) -> Fate:
    """Returns the exception's fate in the frame that has it, and that is running clean-up at this line."""
    blocks = blocks_around(source, line)
    if blocks is None:
        return Fate.HANDLED
    # A `try` inside the clean-up is for later exceptions, and does not catch this one.
    from_the_clean_up_on = itertools.dropwhile(lambda block: not block.is_clean_up, blocks)
    fates = [_fate_in_block(block, types) for block in from_the_clean_up_on]
    return max(fates, default=Fate.HANDLED)


def fate_in_caller(source: bytes, line: int, types: Collection[str]) -> Fate:
    """Returns the exception's fate in a frame of the job's own that it has yet to reach."""
    blocks = blocks_around(source, line)
    if blocks is None:
        return Fate.SILENCED
    fates = [_fate_in_block(block, types) for block in blocks if not block.is_clean_up]
    return max(fates, default=Fate.PRINTED)


def fate_in_library(source: bytes, line: int, types: Collection[str]) -> Fate:
    """Returns the exception's fate in a library's frame that it has yet to reach."""
    blocks = blocks_around(source, line)
    if blocks is None:
        return Fate.SILENCED
    fates = []
    for index, block in enumerate(blocks):
        if block.is_clean_up:
            continue
        fate = _fate_in_block(block, types)
        # Outside a loop, a library's handler may only be there to report the exception.
        can_try_again = any(isinstance(outer.statement, LOOPS) for outer in blocks[index + 1 :])
        if fate is Fate.HANDLED and not can_try_again:
            fate = Fate.SILENCED
        fates.append(fate)
    return max(fates, default=Fate.PRINTED)


def may_silence(source: bytes, line: int) -> bool:
    """Returns whether a handler around this line has a `raise ... from None`."""
    blocks = blocks_around(source, line)
    if blocks is None:
        return False
    handlers = itertools.chain.from_iterable(block.handlers for block in blocks)
    return any(_raises_from_none(handler) for handler in handlers)


def _fate_in_block(block: Block, types: Collection[str]) -> Fate:
    statement = block.statement
    if isinstance(statement, ast.ExceptHandler):
        return _fate_in_handler(statement)
    if isinstance(statement, WITHS):
        return _fate_in_with(statement, types, is_being_left=block.part == "items")
    if block.part == "body" and _is_loop_of_attempts(statement):
        return Fate.HANDLED
    # A `return`, `break` or `continue` in a `finally` discards the exception.
    if _has_a_way_out(getattr(statement, "finalbody", [])):
        return Fate.HANDLED
    for handler in block.handlers:
        if _may_catch(handler.type, types):
            return _fate_in_handler(handler)
    return Fate.PRINTED


def _fate_in_with(statement: ast.With | ast.AsyncWith, types: Collection[str], *, is_being_left: bool) -> Fate:
    contexts = [item.context_expr for item in statement.items]
    if any(_suppresses(context, types) for context in contexts):
        return Fate.HANDLED
    # A context manager that is being left has a frame of its own, which is judged by its source.
    if is_being_left or all(_is_harmless(context) for context in contexts):
        return Fate.PRINTED
    return Fate.SILENCED


def _fate_in_handler(handler: ast.ExceptHandler) -> Fate:
    if _has_a_way_out(handler.body):
        return Fate.HANDLED
    last_statement = handler.body[-1]
    if isinstance(last_statement, ast.Raise):
        return Fate.SILENCED if _raises_from_none(handler) else Fate.PRINTED
    if _is_call_of_exit(last_statement):
        return Fate.SILENCED
    return Fate.HANDLED


def _has_a_way_out(nodes: Iterable[ast.AST], *, in_a_loop: bool = False) -> bool:
    """Returns whether a statement among the nodes, or within them, leaves their block without raising."""
    for node in nodes:
        if isinstance(node, FUNCTIONS):
            continue
        if isinstance(node, ast.Return):
            return True
        if isinstance(node, ast.Break | ast.Continue) and not in_a_loop:
            return True
        children_are_in_a_loop = in_a_loop or isinstance(node, LOOPS)
        if _has_a_way_out(ast.iter_child_nodes(node), in_a_loop=children_are_in_a_loop):
            return True
    return False


def _may_catch(caught: ast.expr | None, types: Collection[str]) -> bool:
    """Returns whether `except CAUGHT` may catch the exception."""
    if caught is None:
        return True
    if isinstance(caught, ast.Tuple):
        return any(_may_catch(element, types) for element in caught.elts)
    name = _last_name(caught)
    if name in _OTHER_NAMES_OF_OSERROR:
        name = "OSError"
    # A name such as RETRYABLE or socket.timeout may stand for any class.
    return name in types or not _looks_like_a_class(name)


def _looks_like_a_class(name: str) -> bool:
    first_letter = name.lstrip("_")[:1]
    return first_letter.isupper() and not name.isupper()


def _suppresses(context: ast.expr, types: Collection[str]) -> bool:
    if not isinstance(context, ast.Call):
        return False
    if not ast.unparse(context.func).endswith("suppress"):
        return False
    return any(_may_catch(caught, types) for caught in context.args)


def _is_harmless(context: ast.expr) -> bool:
    named = context.func if isinstance(context, ast.Call) else context
    return _HARMLESS_CONTEXTS.fullmatch(_last_name(named)) is not None


def _last_name(expression: ast.expr) -> str:
    """Returns the last part of a dotted name: "no_grad" for `torch.no_grad`."""
    _, _, name = ast.unparse(expression).rpartition(".")
    return name


def _is_loop_of_attempts(statement: ast.AST) -> bool:
    """Returns whether this is `for attempt in ...: with attempt: ...`, which is how tenacity and stamina retry."""
    if not isinstance(statement, ast.For | ast.AsyncFor) or len(statement.body) != 1:
        return False
    (inner,) = statement.body
    if not isinstance(inner, WITHS):
        return False
    context = inner.items[0].context_expr
    return ast.unparse(context) == ast.unparse(statement.target)


def _is_call_of_exit(statement: ast.stmt) -> bool:
    if not isinstance(statement, ast.Expr) or not isinstance(statement.value, ast.Call):
        return False
    return ast.unparse(statement.value.func).endswith("exit")


def _raises_from_none(handler: ast.ExceptHandler) -> bool:
    raises = [node for node in ast.walk(handler) if isinstance(node, ast.Raise)]
    return any(isinstance(node.cause, ast.Constant) for node in raises)
