"""Finds the sets of ranks that wait for each other, and for nobody else."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from flightrec.analysis.view.device.channels import FORGOTTEN
from flightrec.analysis.view.device.open_calls import WaitOnDevice
from flightrec.analysis.view.graph import ends
from flightrec.analysis.view.habits import (
    BrokenHabit,
    broken_habit,
    broken_habit_in_step,
    has_lost_calls,
    is_first_of_its_place,
)
from flightrec.analysis.view.rank import Rank
from flightrec.progress import Wait

WaitsByRank = Mapping[int, Sequence[Wait]]


@dataclass(frozen=True)
class Cycle:
    ranks: dict[int, Rank]
    waits: WaitsByRank

    @cached_property
    def all_waits(self) -> list[Wait]:
        return [wait for number in sorted(self.waits) for wait in self.waits[number]]

    @cached_property
    def waits_on_devices(self) -> list[WaitOnDevice]:
        return [wait for wait in self.all_waits if isinstance(wait, WaitOnDevice)]

    @cached_property
    def broken_habits(self) -> dict[int, BrokenHabit]:
        """The ranks that departed from their usual order of calls, shortly before the calls that hold them."""
        broken = {}
        for number, rank in self.ranks.items():
            habit = broken_habit(rank, _last_position_that_counts(rank, self.waits[number]))
            if habit is not None:
                broken[number] = habit
        return broken or self._habits_broken_in_this_step()

    @property
    def has_every_history(self) -> bool:
        """Whether each rank's ring has calls, and has those that hold its device."""
        is_any_forgotten = any(wait.position == FORGOTTEN for wait in self.waits_on_devices)
        return all(rank.calls for rank in self.ranks.values()) and not is_any_forgotten

    @property
    def has_shortened_history(self) -> bool:
        """Whether a ring has lost its older calls. Without them, a usual call may look new, and a new one usual."""
        return any(wait.on.knows_streams and has_lost_calls(wait.on.rank) for wait in self.waits_on_devices)

    @property
    def has_new_call(self) -> bool:
        """Whether a device is held in a call that its rank had never issued from that line before."""
        for wait in self.waits_on_devices:
            if wait.position == FORGOTTEN or is_first_of_its_place(wait.on.rank, wait.position):
                return True
        return False

    def _habits_broken_in_this_step(self) -> dict[int, BrokenHabit]:
        """A stage that skips a receive gets through all its layers before it meets the peer that is still sending."""
        broken = {}
        for wait in self.waits_on_devices:
            habit = broken_habit_in_step(wait.on.rank, wait.position)
            if habit is not None:
                broken[wait.rank] = habit
        return broken


def find_cycles(ranks: Mapping[int, Rank], waits: WaitsByRank) -> list[Cycle]:
    # Each set of absent ranks is a node of its own, with a negative number, or a barrier would have an edge for
    # every pair of ranks.
    absent_sets = {wait.absent for own in waits.values() for wait in own if wait.absent}
    set_nodes = {absent: -number for number, absent in enumerate(absent_sets, start=1)}

    edges = {}
    for number, own in waits.items():
        edges[number] = frozenset(set_nodes[wait.absent] for wait in own if wait.absent)
    for absent, node in set_nodes.items():
        edges[node] = absent

    cycles = []
    for nodes in ends(edges):
        numbers = sorted(node for node in nodes if node >= 0)
        if len(numbers) > 1:
            members = {number: ranks[number] for number in numbers}
            cycles.append(Cycle(members, {number: waits[number] for number in numbers}))
    return cycles


def _last_position_that_counts(rank: Rank, waits: Sequence[Wait]) -> int:
    """Returns the position of the last call that holds the rank. Its CPU may have queued many since."""
    on_device = [wait for wait in waits if isinstance(wait, WaitOnDevice)]
    if not on_device:
        return len(rank.calls) - 1

    last = on_device[-1]
    position = last.position
    # A transfer that is missing from the end of a batch shows only in the call that comes after the batch.
    while last.batch and position + 1 < len(rank.calls) and rank.calls[position].batch == last.batch:
        position += 1
    return position
