"""The amendment that names the framework's call behind a collective which not every rank has made.

It changes nobody's blame. A rank that is late for a reason of its own gets no such advice, since the call is right.
"""

from dataclasses import replace

from flightrec.analysis.finding import Finding
from flightrec.analysis.view.job import JobView
from flightrec.analysis.view.samples import Stack
from flightrec.analysis.wording.phrases import at_site
from flightrec.evidence import causes
from flightrec.evidence.frames import site_of
from flightrec.evidence.frameworks import FrameworkCall, framework_call_in
from flightrec.evidence.ranges import capitalize_first

_MOST_CALLS = 2


def add_framework_advice(job: JobView, finding: Finding) -> Finding:
    if finding.divergence is not None:
        stacks = _stacks_of_calls_that_differ(job, finding, finding.divergence.seq)
    elif finding.cause is causes.WAIT_CYCLE:
        stacks = _stacks_of_calls_on_the_cycle(job, finding)
    else:
        return finding

    ranks_by_call: dict[FrameworkCall, list[int]] = {}
    for number, stack in stacks.items():
        found = job.ranks[number].memo.call(framework_call_in, stack)
        if found is not None:
            ranks_by_call.setdefault(found.call, []).append(number)

    sentences = []
    next_steps = []
    for call, numbers in list(ranks_by_call.items())[:_MOST_CALLS]:
        where = at_site(site_of(stacks[numbers[0]]))
        sentences.append(capitalize_first(f"the call of {job.names.ranks(numbers)} comes from {call.name}{where}."))
        next_steps.append(call.advice)
    return replace(
        finding,
        summary=" ".join([finding.summary, *sentences]),
        next_steps=(*next_steps, *finding.next_steps),
    )


def _stacks_of_calls_that_differ(job: JobView, finding: Finding, seq: int) -> dict[int, Stack]:
    """Returns the stack of each culprit's call. If none is a framework's, the culprits have missed the waiters'."""
    of_culprits = {number: activity.frames for number, activity in finding.culprits.items() if number in job.ranks}
    if any(map(framework_call_in, of_culprits.values())):
        return of_culprits

    of_waiters = {}
    for wait in job.all_waits():
        if wait.seq == seq:
            of_waiters[wait.rank] = job.ranks[wait.rank].stack_of(job.call_of(wait))
    return of_waiters


def _stacks_of_calls_on_the_cycle(job: JobView, finding: Finding) -> dict[int, Stack]:
    """A framework may make the call on another group than that of the training, so that no numbers differ."""
    stacks = {}
    for number, (wait, *_) in finding.assumed_waits.items():
        if finding.may_concern(number):
            stacks[number] = job.ranks[number].stack_of(job.call_of(wait))
    return stacks
