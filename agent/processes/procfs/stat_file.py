"""The fields of /proc/PID/stat, by their places in what `runtime.stat_fields` returns."""

from flightrec.evidence.records import RunState

STATE = 0
PARENT = 1
FLAGS = 6
STARTED = 19
EXIT_STATUS = 49

_RUN_STATES: dict[str, RunState] = {
    "R": "running",
    "D": "disk-wait",
    "T": "stopped",
    "t": "stopped",
    "Z": "exited",
    "X": "exited",
}


def run_state_of(letter: str) -> RunState:
    """Returns what the kernel's letter for a state means."""
    return _RUN_STATES.get(letter, "sleeping")
