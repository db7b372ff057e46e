"""Keeps the tap's frames away from torch.compile.

After a graph break, Dynamo compiles whatever Python runs next, which would include the tap.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def hide(torch: Any, function: Callable[..., Any], *, with_callees: bool = True) -> None:
    """Tells Dynamo to skip the function's frames, and by default those of all that it calls."""
    eval_frame = torch._C._dynamo.eval_frame
    if not hasattr(eval_frame, "set_code_exec_strategy"):  # It came with torch 2.7.
        eval_frame.skip_code(function.__code__)
        return
    actions = eval_frame._FrameAction
    action_for_callees = actions.SKIP if with_callees else actions.DEFAULT
    strategy = eval_frame._FrameExecStrategy(actions.SKIP, action_for_callees)
    eval_frame.set_code_exec_strategy(function.__code__, strategy)
