"""Blames ranks that entered one number with another op, size, dtype or root than the majority."""

from collections import defaultdict
from collections.abc import Mapping

from flightrec.analysis.finding import CulpritActivity, Finding
from flightrec.analysis.view.history import History
from flightrec.analysis.view.job import JobView
from flightrec.analysis.wording.advice import ISSUE_THE_SAME_CALLS
from flightrec.analysis.wording.phrases import at_site, join_clauses, of_group
from flightrec.evidence import causes
from flightrec.evidence.backends import backend_of
from flightrec.evidence.ranges import capitalize_first
from flightrec.evidence.records import Group
from flightrec.evidence.verdict import Divergence

_PASS_THE_SAME_OPERANDS = "Pass the same sizes, dtype and root on every rank: pad, or exchange sizes first."


def blame_mismatch(job: JobView, group: Group, seq: int, histories: Mapping[int, History], odd: set[int]) -> Finding:
    """Shows every side of the conflict at `seq`, and blames the odd ranks. There are none if no side is a majority."""
    calls = {number: history[seq] for number, history in histories.items() if seq in history}
    is_one_op = len({call.op for call in calls.values()}) == 1
    next_step = _PASS_THE_SAME_OPERANDS if is_one_op else ISSUE_THE_SAME_CALLS
    # Where the ops differ, their operands are beside the point. On a device they tell backward's calls apart.
    shows_operands = is_one_op or (backend_of(group).runs_on_device and not job.is_from_files)

    sides: defaultdict[str, list[int]] = defaultdict(list)
    for number, call in calls.items():
        what = call.demand if shows_operands else call.op
        sides[f"issued {what}{at_site(call.site)}"].append(number)

    culprits = {}
    for did, numbers in sides.items():
        for number in numbers:
            if number in odd:
                frames = job.ranks[number].stack_of_collective(group, seq)
                activity = CulpritActivity.past(causes.COLLECTIVE_MISMATCH, did, next_step=next_step, frames=frames)
                culprits[number] = activity

    evidence = "No side is a majority, so none is blamed."
    if odd:
        evidence = capitalize_first(f"{job.names.ranks(odd, 'differs', 'differ')} from the majority.")

    smallest_first = sorted(sides, key=lambda did: len(sides[did]))
    clauses = [f"{job.names.ranks(sides[did])} {did}" for did in smallest_first]
    return Finding(
        cause=causes.COLLECTIVE_MISMATCH,
        summary=f"Ranks disagree at #{seq}{of_group(group)}: {join_clauses(clauses)}.",
        confidence="high" if odd else "medium",
        culprits=culprits,
        divergence=Divergence(group.label, seq),
        evidence=(evidence,),
        next_steps=(next_step,),
    )
