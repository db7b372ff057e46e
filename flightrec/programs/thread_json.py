"""Turns a thread as pystack gives it into the JSON form of a `ThreadStack`."""

import itertools
import json
import sys
from collections.abc import Iterator

from pystack.types import NativeFrame, PyFrame, PyThread, frame_type

Json = dict[str, object]

_FRAMES_KEPT_AT_EACH_END = 250
_BEFORE_ALL_NATIVE_FRAMES = -1


def print_json(value: object) -> None:
    text = json.dumps(value, ensure_ascii=False)
    sys.stdout.buffer.write(text.encode(errors="replace"))


def describe_thread(thread: PyThread) -> Json:
    """Returns the thread with its Python and native frames merged, innermost first."""
    if thread.frame:
        frames = list(_merge_frames(thread))
    else:
        # With no Python frames to put in their place, the interpreter's own show where the native calls begin.
        frames = [_describe_native_frame(frame) for frame in thread.native_frames]
    frames.reverse()
    return {
        "tid": thread.tid,
        "name": thread.name or "",
        "holds_gil": thread.holds_the_gil > 0,
        "frames": _shorten(frames),
    }


def _merge_frames(thread: PyThread) -> Iterator[Json]:
    """Yields the frames, outermost first, with Python frames in place of the interpreter's own."""
    kinds = [frame_type(frame, thread.python_version) for frame in thread.native_frames]
    python_frames_at = _place_python_frames(thread, kinds)
    for python_frame in python_frames_at.get(_BEFORE_ALL_NATIVE_FRAMES, ()):
        yield _describe_python_frame(python_frame)
    for index, native_frame in enumerate(thread.native_frames):
        for python_frame in python_frames_at.get(index, ()):
            yield _describe_python_frame(python_frame)
        if kinds[index] == NativeFrame.FrameType.OTHER:
            yield _describe_native_frame(native_frame)


def _place_python_frames(thread: PyThread, kinds: list[NativeFrame.FrameType]) -> dict[int, list[PyFrame]]:
    """Returns the Python frames by the index of the native frame that runs them."""
    runs = _split_into_runs(thread)
    eval_loops = [index for index, kind in enumerate(kinds) if kind == NativeFrame.FrameType.EVAL]
    if len(eval_loops) == len(runs):
        return dict(zip(eval_loops, runs, strict=True))
    # They cannot be paired. Below the innermost loop, at least, everything is native.
    place = eval_loops[-1] if eval_loops else _BEFORE_ALL_NATIVE_FRAMES
    return {place: list(itertools.chain.from_iterable(runs))}


def _split_into_runs(thread: PyThread) -> list[list[PyFrame]]:
    """Returns one list of Python frames for each time that the thread has entered the interpreter's loop."""
    runs: list[list[PyFrame]] = []
    for frame in thread.all_frames:
        if frame.is_entry or not runs:
            runs.append([])
        if not frame.is_shim:
            runs[-1].append(frame)
    return runs


def _describe_python_frame(frame: PyFrame) -> Json:
    return {
        "function": frame.code.scope,
        "file": frame.code.filename,
        "line": frame.code.location.lineno,
    }


def _describe_native_frame(frame: NativeFrame) -> Json:
    return {
        "function": frame.symbol,
        "file": frame.path if frame.linenumber else "",
        "line": frame.linenumber,
        "native": True,
        "library": frame.library,
    }


def _shorten(frames: list[Json]) -> list[Json]:
    """Leaves out the middle of a deep stack. One that has overflowed has a hundred thousand frames."""
    left_out = len(frames) - 2 * _FRAMES_KEPT_AT_EACH_END
    if left_out <= 0:
        return frames
    innermost = frames[:_FRAMES_KEPT_AT_EACH_END]
    outermost = frames[-_FRAMES_KEPT_AT_EACH_END:]
    gap: Json = {"function": f"({left_out} frames left out)", "native": True}
    return [*innermost, gap, *outermost]
