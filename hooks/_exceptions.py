"""Exceptions as JSON for the agent: their types, messages and frames, and no local variable."""

from __future__ import annotations

import dis
import json
import os
import sys
import threading
import time
import traceback
from collections.abc import Iterable
from types import FrameType
from typing import Any

from . import _messages, _names, _printing

_MOST_FRAMES = 64
_LONGEST_MESSAGE = 12_000  # The agent masks it, and then shortens it further.
_LONGEST_CHAIN = 4
_MOST_DEATHS = 4
# The starts of the names of bytecode instructions.
_RAISES = ("RAISE_VARARGS", "RERAISE", "WITH_EXCEPT_START")
_RECOVERS = ("POP_EXCEPT", "RETURN_")
_ALWAYS_JUMPS = ("JUMP_ABSOLUTE", "JUMP_BACKWARD", "JUMP_FORWARD")

Json = dict[str, object]

_deaths: dict[int, list[Json]] = {}  # By pid, so that a forked child starts with none.


def uncaught(error: BaseException, *, spawned: bool, printed: bool, by_hook: bool) -> bytes:
    chain = _chain(error, printed=printed, hook_prints=not by_hook or _printing.main_thread_prints(error))
    identity = {"started": _messages.started(), "parent": os.getppid(), "thread": threading.get_native_id()}
    return _encode({"type": "exception", **identity, "spawned": spawned, "chain": chain})


def write_those_in_flight() -> None:
    """Each thread's current exception. One under a blocked `finally` is never printed."""
    found = []
    for thread, value in sys._current_exceptions().items():
        error = value[1] if isinstance(value, tuple) else value  # A tuple before Python 3.12.
        failure = isinstance(error, Exception) or (isinstance(error, SystemExit) and error.code)
        if failure and error is not None and error.__traceback__ is not None:
            way_up = _frames(traceback.walk_stack(error.__traceback__.tb_frame))
            types = [kind.__name__ for kind in type(error).__mro__]
            is_main = thread == threading.main_thread().ident
            hook_prints = _printing.main_thread_prints(error) if is_main else _printing.other_threads_print()
            chain = _chain(error, hook_prints=hook_prints)
            goes_on_up = _cannot_recover(error.__traceback__.tb_frame)
            found.append({"way_up": way_up, "types": types, "chain": chain, "goes_on_up": goes_on_up})
    path = _messages.own_file(_names.RAISING)
    if found or os.path.exists(path):
        _write(path, found)


def write_death(thread: str, error: BaseException) -> None:
    deaths = _deaths.setdefault(os.getpid(), [])
    chain = _chain(error, hook_prints=_printing.other_threads_print())
    deaths.append({"name": thread[:100], "at_s": time.monotonic(), "chain": chain})
    del deaths[:-_MOST_DEATHS]
    _write(_messages.own_file(_names.DEAD_THREADS), deaths[:])


def _cannot_recover(frame: FrameType) -> bool:
    """Whether every way on from where the frame is raises or exits. The agent needs this where it has no source."""
    instructions = list(dis.get_instructions(frame.f_code))
    index_at = {instruction.offset: index for index, instruction in enumerate(instructions)}
    now = frame.f_lasti
    to_visit = [max((index for offset, index in index_at.items() if offset <= now), default=0)]
    visited = set()
    while to_visit:
        index = to_visit.pop()
        if index in visited or index == len(instructions):
            continue
        visited.add(index)
        instruction = instructions[index]
        name = instruction.opname
        if name.startswith(_RECOVERS):
            return False
        exits = instruction.opcode in dis.hasname and instruction.argval in ("exit", "_exit")
        if exits or name.startswith(_RAISES):
            continue
        if "JUMP" in name or name == "FOR_ITER":
            to_visit.append(index_at.get(instruction.argval, index))
        if not name.startswith(_ALWAYS_JUMPS):
            to_visit.append(index + 1)
    return True


def _write(path: str, content: list[Any]) -> None:
    draft = f"{path}.{threading.get_native_id()}"
    try:
        with open(draft, "wb") as file:
            file.write(_encode(content))
        os.rename(draft, path)
    except OSError:
        os.unlink(draft)
        raise


def _chain(error: BaseException | None, *, printed: bool = True, hook_prints: bool) -> list[Json]:
    """The exception, then what it was raised from or during.

    `printed`: Python would print its message. `hook_prints`: the job's excepthook is known to do as Python does.
    Where it is not, the agent is given the message only so that it can look for it in the job's output.
    """
    chain: list[Json] = []
    while error is not None and len(chain) < _LONGEST_CHAIN:
        frames = _frames(traceback.walk_tb(error.__traceback__))[::-1]
        if isinstance(error, SyntaxError) and not frames:
            frames = [{"function": "<module>", "file": str(error.filename), "line": error.lineno or 0}]
        kept = frames[: _MOST_FRAMES - 16] + frames[_MOST_FRAMES - 16 :][-16:]
        # A backend's errors are RuntimeErrors. The agent needs their words to see that a peer is at fault.
        message = _message(error) if printed or isinstance(error, RuntimeError) else ""
        withheld = not (printed and hook_prints)
        chain.append({"name": _name(type(error)), "message": message, "frames": kept, "withheld": withheld})
        hides_its_context = error.__cause__ is None and error.__suppress_context__
        if hides_its_context or isinstance(error, SystemExit):
            printed = False
        error = error.__context__ if error.__cause__ is None else error.__cause__
    return chain


def _frames(walk: Iterable[tuple[FrameType, int]]) -> list[Json]:
    frames: list[Json] = []
    for frame, line in walk:
        frames.append({"function": frame.f_code.co_name, "file": frame.f_code.co_filename, "line": line or 0})
    return frames


def _name(kind: type) -> str:
    plain = kind.__module__ in ("builtins", "__main__", "__mp_main__")
    return kind.__qualname__ if plain else f"{kind.__module__}.{kind.__qualname__}"


def _message(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:
        return "<its __str__ failed>"
    # In bytes, because four of them must fit into one message to the agent.
    encoded, half = text.encode(errors="replace"), _LONGEST_MESSAGE // 2
    if len(encoded) <= _LONGEST_MESSAGE:
        return text
    return f"{encoded[:half].decode(errors='ignore')} … {encoded[-half:].decode(errors='ignore')}"


def _encode(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")
