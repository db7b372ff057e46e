"""The rule for a job whose ranks are all stopped."""

from flightrec.analysis.finding import Finding
from flightrec.analysis.view.job import JobView
from flightrec.evidence import causes


def find_suspended_job(job: JobView) -> Finding | None:
    if len(job.ranks) < 2:
        return None
    if any(rank.process.state != "stopped" for rank in job.ranks.values()):
        return None
    return Finding(
        cause=causes.STOPPED_PROCESS,
        summary="Every rank is stopped, so none is blamed: the job has been suspended.",
        confidence="high",
        next_steps=("Resume it: `fg`, or `scontrol resume`.",),
    )
