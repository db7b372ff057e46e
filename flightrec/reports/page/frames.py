"""Frames as the page shows them, cut short so that no stack can make the page large."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from flightrec.evidence.frames import fold_symbol, format_place, user_frames
from flightrec.evidence.records import Frame
from flightrec.reports.phrases import library_name

_FRAMES_KEPT_AT_EACH_END = 45

_LONGEST_SYMBOL = 110
_LONGEST_LIBRARY = 50
_LONGEST_FUNCTION = 60
_LONGEST_PLACE = 70
_LONGEST_SOURCE = 120


@dataclass(frozen=True)
class ShownFrame:
    function: str
    place: str
    source: str
    kind: Literal["own", "library", "native"]  # This is its class in the style sheet.


def shown_frames(frames: Sequence[Frame]) -> list[ShownFrame]:
    """Returns a stack's frames, in the same order. A very deep stack loses its middle."""
    own_frames = set(user_frames(frames))
    shown = []
    for frame in _without_the_middle(frames):
        if frame.native:
            shown.append(_native_frame(frame))
        else:
            shown.append(_python_frame(frame, is_own=frame in own_frames))
    return shown


def _without_the_middle(frames: Sequence[Frame]) -> Sequence[Frame]:
    left_out = len(frames) - 2 * _FRAMES_KEPT_AT_EACH_END
    if left_out <= 0:
        return frames
    innermost = frames[:_FRAMES_KEPT_AT_EACH_END]
    outermost = frames[-_FRAMES_KEPT_AT_EACH_END:]
    gap = Frame(f"({left_out} frames left out)", native=True)
    return [*innermost, gap, *outermost]


def _native_frame(frame: Frame) -> ShownFrame:
    return ShownFrame(
        function=fold_symbol(frame.function)[:_LONGEST_SYMBOL],
        place=library_name(frame)[:_LONGEST_LIBRARY],
        source="",
        kind="native",
    )


def _python_frame(frame: Frame, *, is_own: bool) -> ShownFrame:
    return ShownFrame(
        function=frame.function[:_LONGEST_FUNCTION],
        place=format_place(frame)[:_LONGEST_PLACE],
        source=frame.source[:_LONGEST_SOURCE],
        kind="own" if is_own else "library",
    )
