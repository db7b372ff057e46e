"""Whether an exception's message gets printed. A job may set an excepthook of its own in order to hide it."""

from __future__ import annotations

import sys
import threading
import traceback
from types import FunctionType

# Hooks that are known to print, by their modules.
_PRINTERS = ("apport_python_hook", "exceptiongroup._formatting", "rich.traceback")
# Hooks that call the hook before them, by their modules, and the name under which each keeps that one.
_PASS_THROUGHS = {
    "ray._private.worker": "normal_excepthook",
    "sentry_sdk.integrations.excepthook": "old_excepthook",
    "torch.distributed.distributed_c10d": "old_hook",
    "typer.main": "_original_except_hook",
    "wandb.sdk.lib.exit_hooks": "_orig_excepthook",
}
_RECORD = "torch.distributed.elastic.multiprocessing.errors"
_MOST_HOOKS = 100  # torch adds one each time that it makes the default group.


def main_thread_prints(error: BaseException) -> bool:
    if _is_under_record(error):
        return True
    hook: object = getattr(sys, "excepthook", None)
    for _ in range(_MOST_HOOKS):
        if hook is sys.__excepthook__:
            return True
        function = getattr(hook, "__func__", hook)
        if not isinstance(function, FunctionType):
            return False
        module = function.__globals__.get("__name__", "")
        if module not in _PASS_THROUGHS:
            return module in _PRINTERS
        hook = _variable(function, getattr(hook, "__self__", None), _PASS_THROUGHS[module])
    return False


def other_threads_print() -> bool:
    hook = threading.excepthook
    if isinstance(hook, FunctionType):
        return hook.__globals__.get("__name__") in _PRINTERS
    return hook is threading.__excepthook__


def _is_under_record(error: BaseException) -> bool:
    """torch's `@record` has the message printed whatever the hook is."""
    if error.__traceback__ is None:
        return False
    frames = [*traceback.walk_tb(error.__traceback__), *traceback.walk_stack(error.__traceback__.tb_frame)]
    return any(frame.f_globals.get("__name__") == _RECORD for frame, _ in frames)


def _variable(function: FunctionType, owner: object, name: str) -> object:
    """From the function's closure, the object that it is a method of, or its module."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    if name in cells:
        return cells[name].cell_contents
    return getattr(owner, name, function.__globals__.get(name))
