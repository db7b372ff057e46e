"""Tells whether an exception's message gets printed. A job may set an excepthook of its own in order to hide it."""

from __future__ import annotations

import sys
import threading
import traceback
from types import FunctionType

# The hooks of these modules are known to print.
_PRINTING_MODULES = ("apport_python_hook", "exceptiongroup._formatting", "rich.traceback")
# The hooks of these modules call the hook before them, which each keeps under the name that is given here.
_EARLIER_HOOK_NAMES = {
    "ray._private.worker": "normal_excepthook",
    "sentry_sdk.integrations.excepthook": "old_excepthook",
    "torch.distributed.distributed_c10d": "old_hook",
    "typer.main": "_original_except_hook",
    "wandb.sdk.lib.exit_hooks": "_orig_excepthook",
}
_RECORD_MODULE = "torch.distributed.elastic.multiprocessing.errors"
_MOST_HOOKS = 100  # torch adds one each time that it makes the default group.


def main_thread_prints(error: BaseException) -> bool:
    """Returns whether the chain of `sys.excepthook`s is known to print this exception."""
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
        if module not in _EARLIER_HOOK_NAMES:
            return module in _PRINTING_MODULES
        owner = getattr(hook, "__self__", None)
        hook = _look_up_variable(function, owner, _EARLIER_HOOK_NAMES[module])
    return False


def other_threads_print() -> bool:
    """Returns whether `threading.excepthook` is known to print."""
    hook = threading.excepthook
    if isinstance(hook, FunctionType):
        return hook.__globals__.get("__name__") in _PRINTING_MODULES
    return hook is threading.__excepthook__


def _is_under_record(error: BaseException) -> bool:
    """Returns whether the exception is inside torch's `@record`, which has it printed whatever the hook is."""
    if error.__traceback__ is None:
        return False
    frames_left = list(traceback.walk_tb(error.__traceback__))
    frames_ahead = list(traceback.walk_stack(error.__traceback__.tb_frame))
    return any(frame.f_globals.get("__name__") == _RECORD_MODULE for frame, _ in frames_left + frames_ahead)


def _look_up_variable(function: FunctionType, owner: object, name: str) -> object:
    """Looks in the function's closure, then in the object that it is a method of, and then in its module."""
    closure_names = function.__code__.co_freevars
    if function.__closure__ and name in closure_names:
        cell = function.__closure__[closure_names.index(name)]
        return cell.cell_contents
    return getattr(owner, name, function.__globals__.get(name))
