"""Describes asyncio's suspended tasks to the agent. No thread's stack shows them, since an idle loop only polls."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Callable, Iterator
from operator import attrgetter
from types import CoroutineType, FrameType, GeneratorType
from typing import Any

from . import _messages, _names
from ._descriptions import Json, describe_frames, replace_file

# asyncio has no public list of the tasks of all loops. This is the name of its set in Python 3.12, and before that.
_SETS_OF_TASKS = ("_scheduled_tasks", "_all_tasks")
_MOST_TASKS = 256
_MOST_FRAMES = 32
_LONGEST_NAME = 10_000  # The agent masks it, and then shortens it further.

_Getter = Callable[[object], object]
_ATTRIBUTES_BY_TYPE: dict[type, tuple[_Getter, _Getter, _Getter]] = {
    CoroutineType: (attrgetter("cr_running"), attrgetter("cr_frame"), attrgetter("cr_await")),
    GeneratorType: (attrgetter("gi_running"), attrgetter("gi_frame"), attrgetter("gi_yieldfrom")),
}


def write_those_suspended() -> None:
    """Writes each task's name and frames to a file. It runs none of the job's code."""
    path = _messages.own_file(_names.TASKS)
    descriptions = [_describe(task) for task in itertools.islice(_unfinished_tasks(), _MOST_TASKS)]
    if descriptions or os.path.exists(path):
        replace_file(path, descriptions)


def _unfinished_tasks() -> Iterator[Any]:
    module = sys.modules.get("asyncio.tasks")
    for name in _SETS_OF_TASKS:
        if not hasattr(module, name):
            continue
        # The weak set's own references are copied in one step, during which no loop can add a task.
        for reference in getattr(module, name).data.copy():
            task = reference()
            if type(task) is getattr(module, "Task", None) and not task.done():
                yield task


def _describe(task: Any) -> Json:
    frames = list(itertools.islice(_frames_of(task.get_coro()), _MOST_FRAMES))
    innermost_first = [(frame, frame.f_lineno) for frame in reversed(frames)]
    return {"name": task.get_name()[:_LONGEST_NAME], "frames": describe_frames(innermost_first)}


def _frames_of(awaitable: object) -> Iterator[FrameType]:
    """Yields the frame of a suspended coroutine, and then that of each that it awaits."""
    while type(awaitable) in _ATTRIBUTES_BY_TYPE:
        is_running, frame_of, awaited_by = _ATTRIBUTES_BY_TYPE[type(awaitable)]
        frame = _read_unless_running(awaitable, is_running, frame_of)
        if frame is None:
            return
        yield frame
        awaitable = _read_unless_running(awaitable, is_running, awaited_by)


def _read_unless_running(awaitable: object, is_running: _Getter, attribute: _Getter) -> Any:
    """Returns None for a coroutine that runs. Asking such a one what it awaits can crash Python 3.11.

    The lazy iterators make the test and the reading one step in C, so its thread cannot resume it in between.
    """
    return next(map(attribute, itertools.filterfalse(is_running, [awaitable])), None)
