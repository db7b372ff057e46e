"""The amendment that takes silence in a job's files as evidence.

Every rank that waits says so sooner or later. Where nearly all have, the few that have not are the awaited ones.
"""

from dataclasses import replace

from flightrec.analysis.finding import CulpritActivity, Finding
from flightrec.analysis.view.job import JobView
from flightrec.analysis.view.waits import wait_in_call
from flightrec.analysis.wording.advice import RECORD_NEXT_TIME
from flightrec.analysis.wording.waits import who_waits
from flightrec.evidence import causes
from flightrec.evidence.ranges import capitalize_first
from flightrec.evidence.records import FileContext

# A run of this many ranks is taken for a node, unless the job's nodes are known to be smaller.
_RANKS_ON_A_NODE = 4

_Ranks = frozenset[int]


def blame_silent_ranks(job: JobView, finding: Finding) -> Finding:
    files = job.files
    is_unexplained_hang = finding.kind == "hang" and not finding.culprits and finding.cause.leaves_wait_unexplained
    if files is None or not is_unexplained_hang:
        return finding

    heard = {number for number, rank in job.ranks.items() if rank.process.ring or wait_in_call(job, rank)}
    silent: set[int] = set()
    suspects: set[int] = set()
    for members in _groups_with_unseen_members(job):
        silent_members = members - heard
        silent |= silent_members
        if _stand_out(silent_members, members, files):
            suspects |= silent_members

    if not silent:
        return finding
    if suspects and _is_silence_evidence(job, files, silent):
        return _blame(job, files, suspects)

    wanted = "dumps" if files.dumps else "whole log"
    return replace(
        finding,
        cause=causes.UNKNOWN,
        summary=capitalize_first(
            f"{_who_waits(job)}. Cannot tell for whom: there is nothing from {job.names.ranks(silent)}."
        ),
        confidence="low",
        next_steps=(f"Give flightrec every node's {wanted}, or look at those ranks first.", RECORD_NEXT_TIME),
    )


def _groups_with_unseen_members(job: JobView) -> set[_Ranks]:
    """Returns the members of each such group in which ranks wait. If no group is known, it is the whole job."""
    if job.gave_up and not job.waits:
        return {frozenset(job.expected)}
    groups = {wait.group for wait in job.all_waits() if wait.unseen}
    return {frozenset(group.ranks()) for group in groups}


def _stand_out(silent: _Ranks, members: _Ranks, files: FileContext) -> bool:
    """Returns whether the silent ranks of a group are so few that their silence means something."""
    # A whole node's ranks are silent when its log is missing.
    if _has_a_whole_node(silent, files):
        return False

    covers_the_run = files.dumps or (files.saw_the_start and files.saw_the_end)
    if len(silent) > 1 and not covers_the_run:
        return False
    if len(members) == 2 and len(silent) == 1:
        return files.saw_the_end or files.dumps
    return 3 * len(silent) <= len(members)


def _has_a_whole_node(silent: _Ranks, files: FileContext) -> bool:
    node_size = min(files.local_size or _RANKS_ON_A_NODE, _RANKS_ON_A_NODE)
    if node_size == 1:
        return False
    first_ranks = [number for number in silent if number % node_size == 0]
    return any(silent.issuperset(range(first, first + node_size)) for first in first_ranks)


def _is_silence_evidence(job: JobView, files: FileContext, silent: set[int]) -> bool:
    if not files.whole:
        return False
    # Several missing dumps may simply not have been gathered.
    if files.dumps and len(silent) > 1:
        return False
    # A rank that could not connect says nothing of whether its peer had arrived.
    for failure in job.failures:
        if any("connect to" in raised.message for raised in failure.fault.exceptions):
            return False
    return True


def _blame(job: JobView, files: FileContext, suspects: set[int]) -> Finding:
    next_step = f"Read the last output of {job.names.ranks(suspects)}, and find what it does that the others do not."
    if files.dumps:
        activity = CulpritActivity.past(causes.ABSENT, "left no dump", next_step=next_step)
    else:
        activity = CulpritActivity(
            cause=causes.ABSENT,
            singular="never said that it was waiting",
            plural="never said that they were waiting",
            next_step=next_step,
        )
    return Finding(
        cause=causes.ABSENT,
        summary=capitalize_first(
            f"{job.names.ranks(suspects, activity.singular, activity.plural)}; {_who_waits(job)}."
        ),
        confidence="medium",
        culprits=dict.fromkeys(suspects, activity),
        evidence=(
            "This rests on silence: it holds if these files are whole, and no rank was merely slower to say so.",
        ),
        next_steps=(next_step, RECORD_NEXT_TIME),
    )


def _who_waits(job: JobView) -> str:
    if job.waits:
        return who_waits(job, job.all_waits())
    return f"{job.names.ranks(job.gave_up)} gave up waiting"
