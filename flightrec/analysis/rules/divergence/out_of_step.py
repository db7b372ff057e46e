"""Blames ranks that have issued more calls than the majority, or fewer."""

from collections.abc import Mapping
from dataclasses import replace

from flightrec.analysis.finding import CulpritActivity, Finding
from flightrec.analysis.view.call_shift import CallShift
from flightrec.analysis.view.history import CallSignature, History
from flightrec.analysis.view.job import JobView
from flightrec.analysis.view.samples import Stack
from flightrec.analysis.view.waits import has_own_reason, wait_in_call
from flightrec.analysis.wording.advice import ISSUE_THE_SAME_CALLS
from flightrec.analysis.wording.phrases import at_site, of_group
from flightrec.analysis.wording.waits import who_waits
from flightrec.evidence import causes
from flightrec.evidence.frames import format_place
from flightrec.evidence.ranges import capitalize_first
from flightrec.evidence.records import Group
from flightrec.evidence.verdict import Divergence
from flightrec.progress import absent_from


def explains_the_stall(job: JobView, group: Group, number: int, shift: CallShift) -> bool:
    """Returns whether being out of step is why the job stands: the rank ran out of calls, or has some left over."""
    waits = [wait for wait in job.waits_in(group) if wait.absent]
    if shift.extra_calls < 0:
        is_awaited = any(number in wait.absent for wait in waits)
        return is_awaited and not _is_stuck_for_own_reason(job, number)

    own_waits = [wait for wait in waits if wait.rank == number]
    if not own_waits:
        return False
    absent = own_waits[0].absent
    waits_for_half = 2 * len(absent) >= len(group.ranks())
    return waits_for_half and not any(_is_stuck_for_own_reason(job, other) for other in absent)


def blame_shifted(
    job: JobView,
    group: Group,
    shifts: Mapping[int, CallShift],
    histories: Mapping[int, History],
    majority: History,
) -> Finding:
    """Blames ranks whose calls have been the majority's, shifted, since some earlier call."""
    earliest_first = sorted(shifts, key=lambda number: shifts[number].seq)
    culprits = {}
    for number in earliest_first:
        culprits[number] = _describe_shift(job, group, number, shifts[number], histories, majority)

    first = culprits[earliest_first[0]]
    alike = [number for number, activity in culprits.items() if activity.singular == first.singular]
    summary = capitalize_first(f"{job.names.ranks(alike)} {first.singular}.")
    waits = [wait for wait in job.all_waits() if wait.group == group]
    if waits:
        summary += f" It shows only now: {who_waits(job, waits)}."

    # One call from another line, and then several laggards at once, would leave the same rings.
    evidence = ["Every call since then has been paired with the wrong one, so its results are wrong too."]
    possible_laggards = _possible_laggards(job, shifts)
    if possible_laggards:
        who = job.names.ranks(possible_laggards, "is", "are")
        evidence.append(f"If {who} still inside that loop, look there instead.")

    return Finding(
        cause=causes.DIVERGED,
        summary=summary,
        confidence="medium" if possible_laggards else "high",
        culprits=culprits,
        divergence=Divergence(group.label, shifts[earliest_first[0]].seq),
        evidence=tuple(evidence),
        next_steps=(first.next_step, ISSUE_THE_SAME_CALLS),
    )


def with_skipped_calls(
    job: JobView,
    group: Group,
    mismatch: Finding,
    shifts: Mapping[int, CallShift],
    histories: Mapping[int, History],
    majority: History,
) -> Finding:
    """Says which call a mismatch's culprits skipped, if the calls that their CPUs have queued since then show that."""
    culprits = dict(mismatch.culprits)
    sentences = []
    for number, shift in shifts.items():
        is_at_the_mismatch = mismatch.divergence is not None and shift.seq == mismatch.divergence.seq
        if shift.extra_calls > 0 or not is_at_the_mismatch:
            continue
        skip = _describe_shift(job, group, number, shift, histories, majority)
        sentences.append(capitalize_first(f"{job.names.rank(number)} {skip.singular}."))
        culprits[number] = replace(skip, cause=mismatch.cause)
    if not sentences:
        return mismatch

    next_steps = dict.fromkeys(activity.next_step for activity in culprits.values())
    evidence = (*sentences, *mismatch.evidence)
    return replace(mismatch, culprits=culprits, evidence=evidence, next_steps=tuple(next_steps))


def blame_calls_after_the_end(job: JobView, group: Group) -> Finding | None:
    """Blames the few ranks that go on issuing calls after most have finished, unless one of those failed."""
    waits = job.waits_in(group)
    finished = absent_from(waits)
    if any(failure.is_own and failure.fault.rank in finished for failure in job.failures):
        return None

    next_step = "Give every rank the same number of batches and calls, or use DDP's `join()`."
    culprits = {}
    for wait in waits:
        culprits[wait.rank] = CulpritActivity.past(
            causes.DIVERGED,
            "issued a call more than the others",
            next_step=next_step,
            frames=job.ranks[wait.rank].stack_of_collective(group, wait.seq),
        )
    others = job.names.ranks(finished, "has", "have")
    return Finding(
        cause=causes.DIVERGED,
        summary=capitalize_first(f"{who_waits(job, waits)}, which the others never issue: {others} finished."),
        confidence="medium",
        culprits=culprits,
        next_steps=(next_step,),
    )


def _is_stuck_for_own_reason(job: JobView, number: int) -> bool:
    # A rank that has run out of calls may well have exited, so an exit is no other reason.
    rank = job.ranks[number]
    return has_own_reason(rank) and not rank.has_exited


def _possible_laggards(job: JobView, shifts: Mapping[int, CallShift]) -> set[int]:
    """Returns the ranks that the shifted ones wait for, and that neither wait nor have left."""
    awaited: set[int] = set()
    for number in shifts:
        wait = wait_in_call(job, job.ranks[number])
        if wait is not None:
            awaited |= wait.leads_to
    return {number for number in awaited if number not in job.waits and not job.ranks[number].has_left}


def _describe_shift(
    job: JobView,
    group: Group,
    number: int,
    shift: CallShift,
    histories: Mapping[int, History],
    majority: History,
) -> CulpritActivity:
    own = histories[number][shift.seq]
    usual = majority[shift.seq]
    position = f"#{shift.seq}{of_group(group)}"

    frames: Stack = ()
    if shift.extra_calls > 0:
        did = f"issued {_op_and_site(own)} as {position}, where the others issued {_op_and_site(usual)}"
        next_step = f"Make the condition around {_line_of(own)} the same on every rank, or take the call out of it."
        frames = job.ranks[number].stack_of_collective(group, shift.seq)
    else:
        did = f"skipped {_op_and_site(usual)}, {position}, and went on to {_op_and_site(own)}"
        next_step = (
            f"Find how a rank can get past {_line_of(usual)}: a branch on its own data, or a swallowed exception."
        )

    if not frames:
        # A call that was skipped has a stack only in the ring of a rank that issued it.
        issuer = _first_to_issue(histories, shift.seq, usual, default=number)
        frames = job.ranks[issuer].stack_of_collective(group, shift.seq)
    return CulpritActivity.past(causes.DIVERGED, did, next_step=next_step, frames=frames)


def _first_to_issue(histories: Mapping[int, History], seq: int, call: CallSignature, default: int) -> int:
    for number, history in histories.items():
        if history.get(seq) == call:
            return number
    return default


def _op_and_site(call: CallSignature) -> str:
    return call.op + at_site(call.site)


def _line_of(call: CallSignature) -> str:
    if call.site is None:
        return f"that {call.op}"
    return format_place(call.site)
