"""The section "Threads" of `report.txt`, and the way in which that file prints any stack."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from flightrec.evidence.frames import file_name, fold_symbol, user_frames
from flightrec.evidence.records import Capture, Frame, Process
from flightrec.evidence.verdict import Verdict
from flightrec.reports.text.processes import ProcessNames
from flightrec.reports.threads import has_python_frames, titled_threads


class _EqualThreads(NamedTuple):
    """A thread that is the same in each of some processes."""

    title: str
    frames: tuple[Frame, ...]
    got_the_signal: bool
    processes: list[Process]


def thread_lines(verdict: Verdict, capture: Capture, names: ProcessNames) -> Iterator[str]:
    """Yields each distinct thread once, with the processes that have it. The most telling ones come first."""
    culprit_processes = {(culprit.host, culprit.pid) for culprit in verdict.culprits}

    def most_telling_first(threads: _EqualThreads) -> tuple[bool, bool, int]:
        is_background = not has_python_frames(threads.frames) and not threads.got_the_signal
        is_a_culprits = any((process.id.host, process.id.pid) in culprit_processes for process in threads.processes)
        return is_background, not is_a_culprits, len(threads.processes)

    for threads in sorted(_group_equal_threads(capture), key=most_telling_first):
        signal_note = ", which got the signal" if threads.got_the_signal else ""
        yield f"  {names.name_all(threads.processes)}: {threads.title}{signal_note}"
        yield from frame_lines(threads.frames)
        yield ""


def _group_equal_threads(capture: Capture) -> list[_EqualThreads]:
    signalled = {(fault.id, fault.thread) for fault in capture.faults if fault.how == "signal"}
    equal: defaultdict[tuple[str, tuple[Frame, ...], bool], list[Process]] = defaultdict(list)
    for process in capture.processes:
        for title, thread in titled_threads(process):
            got_the_signal = (process.id, thread.tid) in signalled
            equal[title, thread.frames, got_the_signal].append(process)
    return [_EqualThreads(*thread, processes) for thread, processes in equal.items()]


def frame_lines(frames: Sequence[Frame]) -> Iterator[str]:
    """Yields a line for each frame, with a mark on those of the job's own code."""
    own_frames = user_frames(frames)
    for frame in frames:
        if frame.native:
            yield _native_frame_line(frame)
        else:
            mark = ">" if frame in own_frames else " "
            yield f"    {mark} {frame.file}:{frame.line} in {frame.function}    {frame.source}"


def _native_frame_line(frame: Frame) -> str:
    line = f"      {fold_symbol(frame.function)}"
    if frame.file:
        return f"{line}  ({file_name(frame.file)}:{frame.line})"
    if frame.library:
        return f"{line}  ({file_name(frame.library)})"
    return line
