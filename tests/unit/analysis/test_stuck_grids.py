"""Properties of blame, on jobs whose ranks take turns at a collective in their row and one in their column."""

from dataclasses import dataclass

from evidence_builder import capture, counter, group, rank
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from flightrec.analysis import analyze

ROUNDS = 40


@dataclass
class Member:
    # Its row and its column.
    groups: list
    # After this many calls it issues no more.
    stuck_at: int | None
    entered: int = 0
    completed: int = 0

    @property
    def is_waiting(self):
        return self.entered > self.completed

    def absent_peers(self, members):
        """Returns the ranks that have not entered the call that this one is in."""
        current_group = self.groups[self.completed % 2]
        return {peer for peer in current_group.ranks() if members[peer].entered < self.entered}

    def advance(self, members):
        if not self.is_waiting and self.completed != self.stuck_at:
            self.entered += 1
        if self.is_waiting and not self.absent_peers(members):
            self.completed += 1

    def counters(self):
        row, column = self.groups
        return (
            counter(row, (self.entered + 1) // 2, (self.completed + 1) // 2),
            counter(column, self.entered // 2, self.completed // 2),
        )


@dataclass
class Grid:
    processes: list
    stuck: set
    awaited: set


@st.composite
def stuck_grids(draw):
    """Draws a job, and runs it until the ranks that were made to stick have blocked all that they can."""
    row_count = draw(st.integers(2, 4))
    column_count = draw(st.integers(1, 4))
    size = row_count * column_count
    numbers = draw(st.permutations(range(size)))
    stuck_at = draw(st.dictionaries(st.sampled_from(range(size)), st.integers(0, 6), min_size=1, max_size=size - 1))

    rows = [numbers[start : start + column_count] for start in range(0, size, column_count)]
    columns = [numbers[start::column_count] for start in range(column_count)]
    groups = [group(line, f"g{index}") for index, line in enumerate(rows + columns)]

    members = []
    for number in range(size):
        its_groups = [each for each in groups if number in each.ranks()]
        members.append(Member(its_groups, stuck_at.get(number)))
    for _ in range(ROUNDS):
        for member in members:
            member.advance(members)

    grid = Grid(processes=[], stuck=set(), awaited=set())
    for number, member in enumerate(members):
        grid.processes.append(rank(number, *member.counters(), size=size))
        if member.is_waiting:
            grid.awaited |= member.absent_peers(members)
        else:
            grid.stuck.add(number)
    return grid


def blamed(processes):
    verdict = analyze(capture(*processes), "confirmed")
    return {culprit.rank for culprit in verdict.culprits}


@given(stuck_grids())
def test_exactly_the_stuck_ranks_that_somebody_waits_for_are_blamed(grid):
    assert blamed(grid.processes) == grid.stuck & grid.awaited


@given(stuck_grids(), st.data())
def test_losing_evidence_never_blames_a_waiter(grid, data):
    left = []
    for process in grid.processes:
        choices = [process, None, replace(process, ring=None), replace(process, stacks=())]
        damaged = choices[data.draw(st.integers(0, len(choices) - 1))]
        if damaged is not None:
            left.append(damaged)

    assert blamed(left) <= grid.stuck
