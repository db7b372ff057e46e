"""The rule for the commonest hang: some ranks have not entered the calls in which the others wait."""

from flightrec.analysis.blame.roots import blame_roots
from flightrec.analysis.finding import Finding
from flightrec.analysis.view.job import JobView


def find_laggards(job: JobView) -> Finding | None:
    """Blames the roots of the waiting. The rule for stalled devices names them too, so the work is in `blame`."""
    return blame_roots(job)
