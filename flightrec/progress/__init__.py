"""How far each rank has got, worked out from its counters alone."""

from flightrec.progress.alignment import (
    STILL_S,
    Wait,
    absent_from,
    align,
    channel_of,
    current_ranks,
    entered,
    expected_ranks,
    is_fresh,
    phase_limit_s,
    standing_still,
    unseen_by,
)

__all__ = [
    "STILL_S",
    "Wait",
    "absent_from",
    "align",
    "channel_of",
    "current_ranks",
    "entered",
    "expected_ranks",
    "is_fresh",
    "phase_limit_s",
    "standing_still",
    "unseen_by",
]
