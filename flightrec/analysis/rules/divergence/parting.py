"""Says where the stacks of two calls that differ part, and what usually causes that."""

from collections.abc import Mapping
from typing import NamedTuple

from flightrec.analysis.view.history import History
from flightrec.analysis.view.job import JobView
from flightrec.analysis.view.samples import Stack
from flightrec.evidence.frames import format_place
from flightrec.evidence.records import Frame, Group

_USUAL_CAUSE_OF_A_BRANCH = (
    "The usual cause is a condition that is not the same on every rank: one on the rank's number, on its own data or"
    " clock, or an exception that one rank caught."
)
_USUAL_CAUSE_OF_OTHER_OPERANDS = (
    "Both sides came by the same lines. The usual cause is a tensor whose size or dtype depends on the rank's own"
    " data, or a model that is not the same on every rank."
)


class Parting(NamedTuple):
    """The outermost frames in which two stacks differ."""

    one: Frame
    other: Frame

    @property
    def is_in_one_function(self) -> bool:
        return (self.one.file, self.one.function) == (self.other.file, self.other.function)


def find_parting(one: Stack, other: Stack) -> Parting | None:
    for own, others in zip(reversed(one), reversed(other), strict=False):
        if (own.file, own.line) != (others.file, others.line):
            return Parting(own, others)
    return None


def describe_parting(job: JobView, group: Group, seq: int, histories: Mapping[int, History]) -> tuple[str, ...]:
    """Returns sentences about one rank of each of the first two sides."""
    rank_by_demand: dict[str, int] = {}
    for number, history in histories.items():
        if seq in history:
            rank_by_demand.setdefault(history[seq].demand, number)
    one, other, *_ = rank_by_demand.values()

    stacks = [job.ranks[number].stack_of_collective(group, seq) for number in (one, other)]
    if not all(stacks):
        return ()
    parting = find_parting(*stacks)
    if parting is None:
        return (_USUAL_CAUSE_OF_OTHER_OPERANDS,)

    where = f" in {parting.one.function}" if parting.is_in_one_function else ""
    first_side = f"{job.names.rank(one)} is at {format_place(parting.one)}"
    second_side = f"{job.names.rank(other)} at {format_place(parting.other)}"
    return (f"Their stacks part{where}: {first_side}, and {second_side}.", _USUAL_CAUSE_OF_A_BRANCH)
