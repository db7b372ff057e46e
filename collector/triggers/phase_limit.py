"""The trigger of `flightrec.phase`: nothing has moved for longer than the job said that the phase may take."""

import math

from flightrec.collector.triggers.progress import Progress
from flightrec.transport import Depth


def check(progress: Progress) -> Depth | None:
    """Asks for a full capture once the stall has outlasted the phase's limit, even if no rank waits."""
    if progress.has_passed(limit_s(progress)):
        return "stall"
    return None


def limit_s(progress: Progress) -> float:
    """Returns the phase's limit, or infinity if none applies to this stall."""
    if progress.phase_limit_s is None or progress.phase_is_excused:
        return math.inf
    return progress.phase_limit_s
