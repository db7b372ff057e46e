"""A stall's state machine: from the job's last move until the stall is in an incident."""

from enum import Enum, auto


class StallState(Enum):
    MOVING = auto()
    # Nothing has moved for a moment, and the triggers are asked about it.
    STALLED = auto()
    # A sample of the stall has been asked for.
    SAMPLED = auto()
    # The stall has outlasted its limit, and no incident holds a whole capture of it yet.
    OVERDUE = auto()
    # The capture that its limit called for has been filed.
    REPORTED = auto()


class StallEvent(Enum):
    MOVED = auto()
    STOOD_STILL = auto()
    # A trigger asks for a sample.
    SAMPLE_DUE = auto()
    # A trigger asks for a full capture, and no incident is open.
    LIMIT_PASSED = auto()
    # The same, while the incident of a hang is open.
    LIMIT_PASSED_IN_HANG = auto()
    # The same, while the incident of a crash or a stop is open. That explains the stall.
    LIMIT_PASSED_AFTER_FAULT = auto()
    # The capture shows no hang, so the job gets more time.
    CAPTURE_EXCUSED = auto()
    CAPTURE_FILED = auto()
    # A node has come back that may have ranks which the open incident lacks.
    NODE_RETURNED = auto()


class StallAction(Enum):
    TAKE_SAMPLE = auto()
    TAKE_CAPTURE = auto()
    # Confirm the open incident, or end the job, if it is time to.
    ESCALATE = auto()
    # Note that any capture under way is of a stall that is over.
    OUTDATE_CAPTURE = auto()
    # Drop the prepared incident, if the move shows that its stall is over.
    REVIEW_PREPARED_INCIDENT = auto()


Transition = tuple[StallState, tuple[StallAction, ...]]

_MOVE: Transition = (StallState.MOVING, (StallAction.REVIEW_PREPARED_INCIDENT,))
_MOVE_AFTER_REQUEST: Transition = (
    StallState.MOVING,
    (StallAction.OUTDATE_CAPTURE, StallAction.REVIEW_PREPARED_INCIDENT),
)
_SAMPLE: Transition = (StallState.SAMPLED, (StallAction.TAKE_SAMPLE,))
_CAPTURE: Transition = (StallState.OVERDUE, (StallAction.TAKE_CAPTURE,))
_REPORT: Transition = (StallState.REPORTED, ())

_TRANSITIONS: dict[StallState, dict[StallEvent, Transition]] = {
    StallState.MOVING: {
        StallEvent.MOVED: _MOVE,
        StallEvent.STOOD_STILL: (StallState.STALLED, ()),
        # The job may move while the capture of its stall is taken.
        StallEvent.CAPTURE_FILED: _REPORT,
    },
    StallState.STALLED: {
        StallEvent.MOVED: _MOVE,
        StallEvent.SAMPLE_DUE: _SAMPLE,
        StallEvent.LIMIT_PASSED: _CAPTURE,
        StallEvent.LIMIT_PASSED_IN_HANG: _CAPTURE,
        StallEvent.LIMIT_PASSED_AFTER_FAULT: (StallState.STALLED, (StallAction.ESCALATE,)),
    },
    StallState.SAMPLED: {
        StallEvent.MOVED: _MOVE_AFTER_REQUEST,
        StallEvent.SAMPLE_DUE: _SAMPLE,
        StallEvent.LIMIT_PASSED: _CAPTURE,
        StallEvent.LIMIT_PASSED_IN_HANG: _CAPTURE,
        StallEvent.LIMIT_PASSED_AFTER_FAULT: (StallState.SAMPLED, (StallAction.ESCALATE,)),
    },
    StallState.OVERDUE: {
        StallEvent.MOVED: _MOVE_AFTER_REQUEST,
        StallEvent.SAMPLE_DUE: _SAMPLE,
        StallEvent.LIMIT_PASSED: _CAPTURE,
        StallEvent.LIMIT_PASSED_IN_HANG: _CAPTURE,
        StallEvent.LIMIT_PASSED_AFTER_FAULT: (StallState.OVERDUE, (StallAction.ESCALATE,)),
        StallEvent.CAPTURE_EXCUSED: (StallState.STALLED, ()),
        StallEvent.CAPTURE_FILED: _REPORT,
    },
    StallState.REPORTED: {
        StallEvent.MOVED: _MOVE_AFTER_REQUEST,
        # In these two, the stall has outlasted its incident.
        StallEvent.SAMPLE_DUE: (StallState.REPORTED, (StallAction.TAKE_SAMPLE,)),
        StallEvent.LIMIT_PASSED: (StallState.REPORTED, (StallAction.TAKE_CAPTURE,)),
        StallEvent.LIMIT_PASSED_IN_HANG: (StallState.REPORTED, (StallAction.ESCALATE,)),
        StallEvent.LIMIT_PASSED_AFTER_FAULT: (StallState.REPORTED, (StallAction.ESCALATE,)),
        StallEvent.NODE_RETURNED: (StallState.OVERDUE, ()),
    },
}


def step(state: StallState, event: StallEvent) -> Transition:
    """Returns the next state and the actions to perform. An event that a state does not list changes nothing."""
    return _TRANSITIONS[state].get(event, (state, ()))
