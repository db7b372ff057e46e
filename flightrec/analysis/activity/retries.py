"""A culprit that keeps trying a call which fails, and swallows each exception."""

from flightrec.analysis.finding import CulpritActivity
from flightrec.analysis.view.rank import Rank
from flightrec.analysis.wording.phrases import at_site, without_module
from flightrec.evidence import causes
from flightrec.evidence.frames import site_of
from flightrec.evidence.records import Raised


def describe_retries(rank: Rank) -> CulpritActivity | None:
    # A loop that skips bad samples swallows exceptions too, but it does not sleep after them.
    if rank.thread is None or "sleep" not in rank.thread.syscall:
        return None
    for swallowed in rank.process.retrying:
        if site_of(swallowed.frames) and _is_handled_on_its_stack(rank, swallowed):
            return _describe(rank, swallowed)
    return None


def _is_handled_on_its_stack(rank: Rank, swallowed: Raised) -> bool:
    handler = swallowed.frames[-1]
    return any((frame.file, frame.function) == (handler.file, handler.function) for frame in rank.frames)


def _describe(rank: Rank, swallowed: Raised) -> CulpritActivity:
    name = without_module(swallowed.name)
    where = at_site(site_of(swallowed.frames))
    return CulpritActivity.ongoing(
        causes.RETRYING,
        f"in a retry loop, swallowing the {name} of the call",
        next_step=f"Find why the call{where} raises {name}. Log that exception, and limit the number of tries.",
        evidence=f"it sleeps{at_site(rank.site)}, in an `except` within a loop",
        frames=swallowed.frames,
    )
