"""The rule for a capture that mixes processes with one number, after start-up: most likely those of two launches."""

from flightrec.analysis.finding import Finding
from flightrec.analysis.view.job import JobView
from flightrec.evidence import causes


def find_duplicate_ranks(job: JobView) -> Finding | None:
    if not job.duplicates:
        return None
    ranks = job.names.ranks(job.duplicates)
    return Finding(
        kind="unknown",
        cause=causes.UNKNOWN,
        summary=f"Cannot tell: more than one process claims {ranks}, so they cannot be aligned.",
        confidence="low",
        next_steps=("Give each launch a `flightrec run` of its own, and check that every process has its own RANK.",),
    )
