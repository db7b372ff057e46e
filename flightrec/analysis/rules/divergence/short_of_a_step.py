"""Explains a mismatch whose culprit has left a loop that the others are still in.

Its last call is then innocent. It has made the calls of fewer steps, and may have fallen behind long before.
"""

from collections.abc import Mapping
from dataclasses import replace

from flightrec.analysis.finding import CulpritActivity, Finding
from flightrec.analysis.rules.divergence.parting import find_parting
from flightrec.analysis.view.history import History
from flightrec.analysis.view.job import JobView
from flightrec.analysis.view.samples import Stack
from flightrec.evidence import causes
from flightrec.evidence.frames import format_place, site_of, user_frames
from flightrec.evidence.ranges import capitalize_first
from flightrec.evidence.records import Frame, Group

_FILES_OF_COLLECTIVES = ("/torch/distributed/distributed_c10d.py", "/torch/distributed/c10d_logger.py")
_NOT_SHOWN_WHEN = "Every step has the same calls, so they do not show in which step it fell behind."


def with_missing_step(job: JobView, group: Group, finding: Finding, histories: Mapping[int, History]) -> Finding:
    """Returns the finding with the skipped call as its culprits' site, or as it is if they have left no loop."""
    if finding.cause is not causes.COLLECTIVE_MISMATCH or finding.divergence is None or not finding.culprits:
        return finding
    seq = finding.divergence.seq
    other = min(number for number, history in histories.items() if seq in history and number not in finding.culprits)
    usual_stack = job.ranks[other].stack_of_collective(group, seq)

    in_the_loop = None
    for number in finding.culprits:
        in_the_loop = _frame_in_loop_that_was_left(job.ranks[number].stack_of_collective(group, seq), usual_stack)
        if in_the_loop is None:
            return finding
    if in_the_loop is None:
        return finding

    place = format_place(site_of(usual_stack) or in_the_loop)
    next_step = (
        f"Find how a rank can get past {place}: a `continue` on a NaN or an empty batch, a caught exception, or fewer"
        " batches. Make that choice the same on every rank, for example by an all_reduce of a flag."
    )
    culprits = {}
    for number, activity in finding.culprits.items():
        short = f"at least one step's calls short of the others' at {place}"
        culprits[number] = CulpritActivity.ongoing(activity.cause, short, next_step=next_step, frames=usual_stack)

    who_is = job.names.ranks(culprits, "is", "are")
    lead = f"{who_is} at least one step's calls short, and past the loop around {format_place(in_the_loop)}."
    return replace(
        finding,
        summary=f"{capitalize_first(lead)} {finding.summary}",
        culprits=culprits,
        evidence=(*finding.evidence, _NOT_SHOWN_WHEN),
        next_steps=(next_step,),
    )


def _frame_in_loop_that_was_left(own: Stack, usual: Stack) -> Frame | None:
    """Returns the others' frame at which the stacks part, if the culprit is past the end of that frame's loop.

    The culprit's call must be one that every rank comes to after that loop. One under a condition may be its own.
    """
    parting = find_parting(own, usual)
    if parting is None or not parting.is_in_one_function:
        return None
    if not 0 < parting.other.loop_end < parting.one.line or parting.one.branch_start > parting.other.line:
        return None
    called = own[: own.index(parting.one)]
    return parting.other if _have_no_branches(called, user_frames(own)) else None


def _have_no_branches(frames: Stack, own_frames: list[Frame]) -> bool:
    """Only the user's frames say what their conditions are. Those of torch's collectives have none that matter."""
    for frame in frames:
        is_known = frame in own_frames or frame.file.endswith(_FILES_OF_COLLECTIVES)
        if frame.branch_start or not is_known:
            return False
    return True
