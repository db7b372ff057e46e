"""Prints one process's threads as JSON. pystack's command line has text output only."""

import itertools
import json
import sys
from collections.abc import Iterator

from pystack.engine import NativeReportingMode, get_process_threads
from pystack.types import NativeFrame, PyFrame, PyThread, frame_type

Json = dict[str, object]

_AT_EACH_END = 250


def _python(frame: PyFrame) -> Json:
    return {"function": frame.code.scope, "file": frame.code.filename, "line": frame.code.location.lineno}


def _native(frame: NativeFrame) -> Json:
    file = frame.path if frame.linenumber else ""
    return {
        "function": frame.symbol,
        "file": file,
        "line": frame.linenumber,
        "native": True,
        "library": frame.library,
    }


def _outermost_first(thread: PyThread) -> Iterator[Json]:
    """Each native frame of the interpreter's loop stands for one run of Python frames."""
    runs: list[list[PyFrame]] = []
    for frame in thread.all_frames:
        if frame.is_entry or not runs:
            runs.append([])
        if not frame.is_shim:
            runs[-1].append(frame)
    kinds = [frame_type(frame, thread.python_version) for frame in thread.native_frames]
    loops = [index for index, kind in enumerate(kinds) if kind == NativeFrame.FrameType.EVAL]
    if len(loops) == len(runs):
        python_at = dict(zip(loops, runs, strict=True))
    else:  # They cannot be paired. Below the innermost loop, at least, everything is native.
        python_at = {loops[-1] if loops else -1: list(itertools.chain.from_iterable(runs))}
    yield from map(_python, python_at.get(-1, ()))
    for index, native in enumerate(thread.native_frames):
        yield from map(_python, python_at.get(index, ()))
        if kinds[index] == NativeFrame.FrameType.OTHER:
            yield _native(native)


def _shortened(frames: list[Json]) -> list[Json]:
    """A stack that has overflowed has a hundred thousand frames, and its two ends say it all."""
    if len(frames) <= 2 * _AT_EACH_END:
        return frames
    gap: Json = {"function": f"({len(frames) - 2 * _AT_EACH_END} frames left out)", "native": True}
    return [*frames[:_AT_EACH_END], gap, *frames[-_AT_EACH_END:]]


def described(thread: PyThread) -> Json:
    # With no Python frames to put in their place, the interpreter's own show where the native calls begin.
    frames = _outermost_first(thread) if thread.frame else map(_native, thread.native_frames)
    innermost_first = _shortened(list(frames)[::-1])
    return {
        "tid": thread.tid,
        "name": thread.name or "",
        "holds_gil": thread.holds_the_gil > 0,
        "frames": innermost_first,
    }


def main() -> None:
    try:
        threads = get_process_threads(int(sys.argv[1]), native_mode=NativeReportingMode.ALL)
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {error}")
    stacks = list(map(described, threads))
    sys.stdout.buffer.write(json.dumps(stacks, ensure_ascii=False).encode(errors="replace"))


if __name__ == "__main__":
    main()
