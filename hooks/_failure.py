"""Handles an error inside a hook. It becomes one warning, unless it is the job's own."""

from __future__ import annotations

import contextlib
import os
from types import FrameType

from . import _messages

_STANDARD_ERROR = 2


def warn(error: Exception, what: str = "") -> None:
    """Says what has failed, or else that recording is off. Only the first rank of a node prints this."""
    with contextlib.suppress(Exception):
        what = what or f"recording is off in pid {os.getpid()}"
        warn_once("warned", f"{what}; the job goes on: {error!r}")


def warn_once(key: str, text: str) -> None:
    """Prints a warning, unless a process of this node has printed one with the same key."""
    marker = os.path.join(_messages.folder, key)
    try:
        os.close(os.open(marker, os.O_CREAT | os.O_EXCL, 0o600))
    except FileExistsError:
        return
    except OSError:
        pass
    line = f"flightrec: warning: {text}\n"
    with contextlib.suppress(OSError):
        os.write(_STANDARD_ERROR, line.encode(errors="replace"))


def reraise_if_the_jobs(error: Exception) -> None:
    """Raises the error again if it comes from one of the job's signal handlers.

    Those run wherever the main thread is, which may be inside a hook, and what they raise must reach the job.
    """
    entry = error.__traceback__
    while entry is not None and entry.tb_next is not None:
        caller = entry.tb_frame
        entry = entry.tb_next
        if _is_a_signal_handler(entry.tb_frame, caller):
            raise error


def _is_a_signal_handler(frame: FrameType, caller: FrameType) -> bool:
    """Knows a handler by its argument, which is the frame that it has interrupted: its own caller."""
    is_in_the_hooks = frame.f_globals.get("__package__") == __package__
    if is_in_the_hooks:
        return False
    for value in list(frame.f_locals.values()):
        if value is caller:
            return True
        # A handler that takes `*args` has the frame inside a tuple.
        if type(value) is tuple and any(item is caller for item in value):
            return True
    return False
