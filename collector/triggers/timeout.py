"""The trigger of `--timeout`: ranks wait, and nothing has moved for too long."""

from flightrec.collector.triggers.progress import Progress
from flightrec.transport import Depth


def check(progress: Progress) -> Depth | None:
    """Asks for a full capture once a suspicious stall has outlasted the timeout."""
    if progress.is_suspicious and progress.has_passed(limit_s(progress)):
        return "stall"
    return None


def limit_s(progress: Progress) -> float:
    """Returns the timeout, or the limit of a phase that allows longer."""
    if progress.phase_limit_s is None:
        return progress.timeout_s
    return max(progress.timeout_s, progress.phase_limit_s)
