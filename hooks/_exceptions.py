"""Describes exceptions to the agent as JSON: their types, messages and frames, but never a local variable."""

from __future__ import annotations

import os
import sys
import threading
import time
import traceback
from types import FrameType

from . import _bytecode, _messages, _names, _printing
from ._descriptions import Json, describe_frame, describe_frames, encode, replace_file

_INNERMOST_FRAMES_KEPT = 48
_OUTERMOST_FRAMES_KEPT = 16
# A whole chain must fit into one message to the agent, which masks each text and then shortens it further.
_LONGEST_MESSAGE_BYTES = 12_000
_LONGEST_CHAIN = 4
_LONGEST_THREAD_NAME = 100
_MOST_DEATHS = 4
_UNNAMED_MODULES = ("builtins", "__main__", "__mp_main__")

_deaths_by_pid: dict[int, list[Json]] = {}  # The key is the pid, so that a forked child starts with none.


def describe_uncaught(error: BaseException, *, spawned: bool, printed: bool, by_hook: bool) -> bytes:
    """Returns the message that tells the agent of the exception that has ended the program."""
    hook_prints = not by_hook or _printing.main_thread_prints(error)
    chain = _describe_chain(error, printed=printed, hook_prints=hook_prints)
    message = {
        "type": "exception",
        "started": _messages.started(),
        "parent": os.getppid(),
        "thread": threading.get_native_id(),
        "spawned": spawned,
        "chain": chain,
    }
    return encode(message)


def write_those_in_flight() -> None:
    """Writes each thread's current exception to a file. Python never prints one that is under a blocked `finally`."""
    descriptions = []
    for thread_id, current in sys._current_exceptions().items():
        error = current[1] if isinstance(current, tuple) else current  # It is `sys.exc_info()` before Python 3.12.
        if error is None or not _is_a_failure(error):
            continue
        if error.__traceback__ is not None:
            descriptions.append(_describe_in_flight(error, error.__traceback__.tb_frame, thread_id))
    path = _messages.own_file(_names.RAISING)
    if descriptions or os.path.exists(path):
        replace_file(path, descriptions)


def write_thread_death(thread_name: str, error: BaseException) -> None:
    """Adds a thread to the file of the last few that an uncaught exception has ended."""
    chain = _describe_chain(error, hook_prints=_printing.other_threads_print())
    death: Json = {
        "name": thread_name[:_LONGEST_THREAD_NAME],
        "at_s": time.monotonic(),
        "chain": chain,
    }
    deaths = _deaths_by_pid.setdefault(os.getpid(), [])
    deaths.append(death)
    del deaths[:-_MOST_DEATHS]
    replace_file(_messages.own_file(_names.DEAD_THREADS), deaths.copy())


def _is_a_failure(error: BaseException) -> bool:
    if isinstance(error, Exception):
        return True
    return isinstance(error, SystemExit) and bool(error.code)


def _describe_in_flight(error: BaseException, handling_frame: FrameType, thread_id: int) -> Json:
    if thread_id == threading.main_thread().ident:
        hook_prints = _printing.main_thread_prints(error)
    else:
        hook_prints = _printing.other_threads_print()
    return {
        "way_up": describe_frames(traceback.walk_stack(handling_frame)),
        "types": [base.__name__ for base in type(error).__mro__],
        "chain": _describe_chain(error, hook_prints=hook_prints),
        "goes_on_up": _bytecode.cannot_recover(handling_frame),
    }


def _describe_chain(error: BaseException | None, *, printed: bool = True, hook_prints: bool) -> list[Json]:
    """Describes the exception, and then what it was raised from or during.

    `printed` says that Python would print its message. `hook_prints` says that the job's excepthook is known to do as
    Python does. Where it is not, the agent is given the message only so that it can look for it in the job's output.
    """
    chain: list[Json] = []
    while error is not None and len(chain) < _LONGEST_CHAIN:
        # A backend's errors are RuntimeErrors. The agent needs their words to see that a peer is at fault.
        gives_message = printed or isinstance(error, RuntimeError)
        description: Json = {
            "name": _type_name(type(error)),
            "message": _message_of(error) if gives_message else "",
            "frames": _describe_traceback(error),
            "withheld": not (printed and hook_prints),
        }
        chain.append(description)
        if _hides_earlier_exceptions(error):
            printed = False
        error = _earlier_exception(error)
    return chain


def _hides_earlier_exceptions(error: BaseException) -> bool:
    is_raised_from_none = error.__cause__ is None and error.__suppress_context__
    return is_raised_from_none or isinstance(error, SystemExit)


def _earlier_exception(error: BaseException) -> BaseException | None:
    if error.__cause__ is not None:
        return error.__cause__
    return error.__context__


def _describe_traceback(error: BaseException) -> list[Json]:
    """Describes the frames from the innermost on, and leaves out the middle of a long traceback."""
    frames = describe_frames(traceback.walk_tb(error.__traceback__))
    frames.reverse()
    if isinstance(error, SyntaxError) and not frames:
        return [describe_frame("<module>", str(error.filename), error.lineno)]
    del frames[_INNERMOST_FRAMES_KEPT:-_OUTERMOST_FRAMES_KEPT]
    return frames


def _type_name(error_type: type) -> str:
    if error_type.__module__ in _UNNAMED_MODULES:
        return error_type.__qualname__
    return f"{error_type.__module__}.{error_type.__qualname__}"


def _message_of(error: BaseException) -> str:
    """Returns the exception's message, without its middle if it is very long."""
    try:
        text = str(error)
    except Exception:
        return "<its __str__ failed>"
    encoded = text.encode(errors="replace")
    if len(encoded) <= _LONGEST_MESSAGE_BYTES:
        return text
    half = _LONGEST_MESSAGE_BYTES // 2
    start = encoded[:half].decode(errors="ignore")
    end = encoded[-half:].decode(errors="ignore")
    return f"{start} … {end}"
