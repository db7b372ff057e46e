"""The rule for a live job that has no counters, and whose stacks have not decided anything."""

from flightrec.analysis.blame.outside_signal import blame_outside_signal
from flightrec.analysis.finding import Finding
from flightrec.analysis.view.job import JobView
from flightrec.analysis.view.rank import Rank
from flightrec.analysis.wording.advice import KEEP_HOOKS_LOADED
from flightrec.evidence import causes


def find_nothing_recorded(job: JobView) -> Finding | None:
    if _was_ended_without_counters(job):
        return blame_outside_signal(job, job.capture.stop_signal)
    if job.is_from_files or job.gave_up or any(rank.process.ring for rank in job.ranks.values()):
        return None
    # A job of one process needs no group, unless that process is only the launcher of the ranks.
    if job.size == 1 and not any(map(_is_spawning_ranks, job.ranks.values())):
        return None

    return Finding(
        kind="unknown",
        cause=causes.UNKNOWN,
        summary="Cannot tell: no process has recorded a torch.distributed group.",
        confidence="low",
        next_steps=(
            "If the job is still starting, collect again once it has called init_process_group.",
            KEEP_HOOKS_LOADED,
            "If the ranks start in a container, install flightrec in its image and put `flightrec run` inside it.",
        ),
    )


def _was_ended_without_counters(job: JobView) -> bool:
    if job.capture.trigger != "stop":
        return False
    # A lone process that stood still is left to the later rules, which can blame it without counters.
    is_one_stalled_process = job.size <= 1 and bool(job.capture.stalled_s)
    has_clock_only = any(rank.process.still_s is not None for rank in job.ranks.values())
    return has_clock_only and not is_one_stalled_process


def _is_spawning_ranks(rank: Rank) -> bool:
    return any("/torch/multiprocessing/spawn.py" in frame.file for frame in rank.frames)
