"""The rule for a job whose counters are silent or missing: stacks say who waits, and who is elsewhere is waited for."""

from collections import defaultdict
from dataclasses import replace

from flightrec.analysis.activity.describe import activity_of, at_site_of_activity
from flightrec.analysis.finding import Finding
from flightrec.analysis.view.call_progress import left_its_call
from flightrec.analysis.view.job import JobView
from flightrec.analysis.view.rank import Rank
from flightrec.analysis.view.waits import has_own_reason, op_on_stack, split_by_stacks, waits_in_uncounted_library
from flightrec.analysis.wording.advice import LOOK_AT_WHAT_RANKS_SHARE
from flightrec.analysis.wording.phrases import at_site, join_clauses
from flightrec.evidence import causes
from flightrec.evidence.ranges import capitalize_first

_MOST_PIDS = 4


def judge_by_stacks_alone(job: JobView) -> Finding | None:
    ranks = _ranks_to_judge(job)
    if not _only_stacks_can_tell(job, ranks):
        return None

    waiters, others = split_by_stacks(ranks)
    if not waiters:
        return _judge_without_waiters(job, ranks)
    if all(map(left_its_call, waiters)):
        return _healthy(f"The job seems to be progressing: {_name(job, waiters)} left and entered calls while sampled.")

    suspects = _find_suspects(job, others)
    if not suspects:
        return _cannot_tell(job, waiters, "for whom, from stacks alone")

    if len(suspects) > len(waiters):
        suspects = [rank for rank in suspects if has_own_reason(rank)]
    if not suspects:
        return _cannot_tell(job, waiters, "whether the rest are behind, or these have a call too many")
    return _blame(job, suspects, waiters)


def _ranks_to_judge(job: JobView) -> list[Rank]:
    ranks = []
    for rank in job.ranks.values():
        # Replicas go on without one that has left.
        is_departed_replica = rank.process.replica and rank.has_left
        if not is_departed_replica:
            ranks.append(rank)
    return ranks or job.unnumbered_ranks()


def _only_stacks_can_tell(job: JobView, ranks: list[Rank]) -> bool:
    is_one_process = job.size == 1 and not job.is_from_files
    if is_one_process or job.duplicates:
        return False
    if any(rank.gave_up for rank in ranks):
        return False

    has_counters = any(rank.process.ring for rank in ranks)
    if not has_counters:
        return True

    # A job that has counters can still stall in a library that they do not cover.
    is_stalled_outside_counters = bool(job.capture.stalled_s) and not job.waits
    if not is_stalled_outside_counters:
        return False
    return any(map(waits_in_uncounted_library, ranks))


def _find_suspects(job: JobView, others: list[Rank]) -> list[Rank]:
    """Returns those of the other ranks that are surely not waiting. Any that are stuck displace those that work."""
    elsewhere = [rank for rank in others if _is_surely_elsewhere(job, rank)]
    stuck = list(filter(_is_stuck, elsewhere))
    return stuck or elsewhere


def _is_stuck(rank: Rank) -> bool:
    return has_own_reason(rank) or not rank.is_working


def _is_surely_elsewhere(job: JobView, rank: Rank) -> bool:
    """A rank whose native frames are missing may be waiting too, in a call that looks like any other."""
    if has_own_reason(rank):
        return True
    if rank.native_frames or rank.stack_changes:
        return True
    is_asleep = rank.thread is not None and "sleep" in rank.thread.syscall
    if is_asleep:
        return True
    # A dump has no more to go by than its frames.
    return job.is_from_files and _is_in_another_library(rank)


def _is_in_another_library(rank: Rank) -> bool:
    """Returns whether it is neither in torch, where a line may wait, nor in the user's code, as `loss.item()` is."""
    if not rank.frames:
        return False
    innermost = rank.frames[0]
    if "/torch/" in innermost.file:
        return False
    return innermost not in rank.user_frames


def _blame(job: JobView, suspects: list[Rank], waiters: list[Rank]) -> Finding:
    activities = {rank: activity_of(rank) for rank in suspects}

    clauses = []
    evidence = ["This is from stacks alone: the others are inside a collective, and it is not."]
    for rank, activity in activities.items():
        who = _name(job, [rank])
        where = at_site_of_activity(rank, activity)
        clauses.append(f"{who} {activity.singular}{where}")
        if activity.evidence:
            evidence.append(capitalize_first(activity.evidence) + ".")
    next_steps = dict.fromkeys(activity.next_step for activity in activities.values())

    finding = Finding(
        cause=activities[suspects[0]].cause,
        summary=capitalize_first(f"{join_clauses(clauses)}; {_who_waits(job, waiters)}."),
        confidence="medium",
        stack_waiters=_numbered_waiters(job, waiters),
        evidence=tuple(evidence),
        next_steps=(*next_steps, *_steps_for_unseen_ranks(job)),
    )
    if not job.ranks:
        return replace(finding, culprit_processes=tuple(activities.items()))
    by_number = {rank.number: activity for rank, activity in activities.items()}
    return replace(finding, culprits=by_number)


def _numbered_waiters(job: JobView, waiters: list[Rank]) -> tuple[Rank, ...]:
    """Returns the waiters, unless their numbers are made up and so must not reach the verdict."""
    if not job.ranks:
        return ()
    return tuple(waiters)


def _cannot_tell(job: JobView, waiters: list[Rank], question: str) -> Finding:
    return Finding(
        cause=causes.UNKNOWN,
        summary=capitalize_first(f"{_who_waits(job, waiters)}. Cannot tell {question}."),
        confidence="low",
        stack_waiters=_numbered_waiters(job, waiters),
        next_steps=_steps_to_learn_more(job),
    )


def _healthy(summary: str) -> Finding:
    return Finding(kind="healthy", cause=causes.NONE, summary=summary, confidence="medium")


def _judge_without_waiters(job: JobView, ranks: list[Rank]) -> Finding | None:
    has_stacks = any(rank.frames for rank in ranks)
    if job.is_from_files or not has_stacks:
        return None
    was_asked_for = job.capture.trigger in ("collect", "signal")
    if not was_asked_for and not _runs_under_flightrec(job):
        return None

    if job.unseen:
        return _no_waiter_here(job, ranks)

    running = list(filter(_is_running, ranks))
    if running:
        verb = "is" if len(running) == 1 else "are"
        return _healthy(f"No rank waits for another, and {_name(job, running)} {verb} running.")
    if _runs_under_flightrec(job):
        return Finding(
            cause=causes.NO_PROGRESS,
            summary="Nothing moves, yet no rank is inside a collective, so none is blamed.",
            confidence="low",
            next_steps=(LOOK_AT_WHAT_RANKS_SHARE,),
        )
    return _no_waiter_here(job, ranks)


def _is_running(rank: Rank) -> bool:
    return rank.is_working or left_its_call(rank)


def _no_waiter_here(job: JobView, ranks: list[Rank]) -> Finding:
    return Finding(
        kind="unknown",
        cause=causes.UNKNOWN,
        summary=f"Cannot tell: no rank here is inside a collective ({_name(job, ranks)}).",
        confidence="low",
        next_steps=_steps_to_learn_more(job),
    )


def _runs_under_flightrec(job: JobView) -> bool:
    return any(map(_has_hooks, job.ranks.values()))


def _has_hooks(rank: Rank) -> bool:
    if rank.process.ring:
        return True
    # With no ring, the hooks still report how long the rank has stood still.
    return rank.process.still_s is not None


def _steps_to_learn_more(job: JobView) -> tuple[str, ...]:
    if _runs_under_flightrec(job):
        step = "Check that every rank issues the same calls in one order, then the network and the devices."
    else:
        step = "Counters tell more than stacks: start the job with `flightrec run`."
    return (*_steps_for_unseen_ranks(job), step)


def _steps_for_unseen_ranks(job: JobView) -> tuple[str, ...]:
    if not job.unseen:
        return ()
    if _runs_under_flightrec(job):
        step = "Run every node under flightrec."
    else:
        step = "Run `flightrec collect --pid` on every node, and `flightrec analyze` on the results."
    who = capitalize_first(job.names.ranks(job.unseen, "was", "were"))
    return (f"{who} not seen. {step}",)


def _name(job: JobView, ranks: list[Rank]) -> str:
    """Names the ranks by their numbers, or by their pids if they have none."""
    first = ranks[0].process
    if first.rank is not None:
        return job.names.ranks(rank.number for rank in ranks)
    if len(ranks) == 1:
        host = first.id.host or "its node"
        return f"pid {first.id.pid} on {host}"

    pids = [str(rank.process.id.pid) for rank in ranks[:_MOST_PIDS]]
    if len(ranks) > _MOST_PIDS:
        pids.append("…")
    return f"pids {', '.join(pids)}"


def _who_waits(job: JobView, waiters: list[Rank]) -> str:
    by_call: defaultdict[str, list[Rank]] = defaultdict(list)
    for rank in waiters:
        call = op_on_stack(rank) + at_site(rank.site)
        by_call[call].append(rank)
    commonest_first = sorted(by_call, key=lambda call: -len(by_call[call]))

    clauses = []
    for call in commonest_first:
        ranks = by_call[call]
        verb = "waits" if len(ranks) == 1 else "wait"
        clauses.append(f"{_name(job, ranks)} {verb} in {call}")
    return join_clauses(clauses)
