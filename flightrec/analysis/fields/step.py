"""The verdict's `step`, from what the job has given to `flightrec.step`."""

from collections.abc import Iterable

from flightrec.analysis.finding import Finding
from flightrec.analysis.view.job import JobView
from flightrec.analysis.view.rank import Rank


def step_of(job: JobView, finding: Finding) -> int | None:
    """Returns the earliest step of the ranks concerned, or if those have given none, the latest of any rank."""
    steps = _steps(finding.ranks_concerned(job))
    if steps:
        return min(steps)
    return max(_steps(job.ranks.values()), default=None)


def _steps(ranks: Iterable[Rank]) -> list[int]:
    return [rank.process.step for rank in ranks if rank.process.step is not None]
