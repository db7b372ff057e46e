"""A group's last collectives: equal ranks down, sequence numbers across."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass

from flightrec.evidence.frames import place, site_of
from flightrec.evidence.records import Capture, Channel, Group, Process, Ring
from flightrec.evidence.verdict import Verdict

_COLUMNS = 9
_MOST_GROUPS = 3
_MOST_ROWS = 24


@dataclass(frozen=True)
class Cell:
    op: str = ""
    site: str = ""
    operands: str = ""
    state: str = "absent"  # Or done, open or unknown.


@dataclass(frozen=True)
class Row:
    ranks: list[int]
    cells: tuple[Cell, ...]
    blamed: bool


@dataclass(frozen=True)
class Timeline:
    group: str
    numbers: list[int]
    rows: list[Row]
    usual: list[tuple[str, str, str]]
    divergence: int | None
    left_out: int
    unseen: list[int]


def timelines(verdict: Verdict, capture: Capture, blamed: Container[int]) -> Iterator[Timeline]:
    groups: defaultdict[Group, dict[int, tuple[int, Channel, Ring]]] = defaultdict(dict)
    recorded = {process.rank for process in capture.processes if process.ring}
    for process in sorted(capture.processes, key=_living_last):
        for index, channel in enumerate(process.ring.channels if process.ring and process.rank is not None else ()):
            if process.ring and channel.kind == "collective" and channel.entered and channel.group.backend != "setup":
                groups[channel.group][process.rank or 0] = index, channel, process.ring
    troubled = {waiting.group for waiting in verdict.waiting}

    def interest(group: Group) -> tuple[bool, ...]:
        counts = {channel.entered for _, channel, _ in groups[group].values()}
        return group.label not in troubled, not any(rank in blamed for rank in group.ranks()), len(counts) == 1

    for group in sorted(groups, key=interest)[:_MOST_GROUPS]:
        if not troubled or group.label in troubled:
            yield _timeline(group, groups[group], blamed, recorded, verdict)


def _living_last(process: Process) -> bool:
    return process.state != "exited"


def _timeline(
    group: Group,
    members: dict[int, tuple[int, Channel, Ring]],
    blamed: Container[int],
    recorded: Container[int | None],
    verdict: Verdict,
) -> Timeline:
    stuck = [w.seq for w in verdict.waiting if w.group == group.label and w.seq and members.keys() & set(w.ranks)]
    last = min(max(channel.entered for _, channel, _ in members.values()), min(stuck, default=1 << 62) + 2)
    numbers = list(range(max(1, last - _COLUMNS + 1), last + 1))
    early = verdict.divergence.seq if verdict.divergence and verdict.divergence.group == group.label else None
    if early is not None and early < numbers[0]:
        numbers = sorted({*range(max(1, early - 1), early + 2), *numbers[-5:]})
    alike: defaultdict[tuple[tuple[Cell, ...], bool], list[int]] = defaultdict(list)
    for rank in (rank for rank in group.ranks() or members if rank in recorded):
        cells = _cells(*members[rank], numbers) if rank in members else (Cell(),) * len(numbers)
        alike[cells, rank in blamed].append(rank)
    rows = sorted((Row(ranks, *key) for key, ranks in alike.items()), key=lambda row: (not row.blamed, len(row.ranks)))
    votes = [Counter[tuple[str, str, str]]() for _ in numbers]
    for row in rows:
        for vote, cell in zip(votes, row.cells, strict=True):
            vote[cell.op, cell.site, cell.operands] += len(row.ranks) * bool(cell.op)
    differing = (n for at, n in enumerate(numbers) if len({row.cells[at].state for row in rows} - {"unknown"}) > 1)
    divergence = early or (next(differing, None) if verdict.kind != "healthy" else None)
    usual, unseen = (
        [vote.most_common(1)[0][0] for vote in votes],
        [rank for rank in group.ranks() if rank not in recorded],
    )
    return Timeline(group.label, numbers, rows[:_MOST_ROWS], usual, divergence, max(0, len(rows) - _MOST_ROWS), unseen)


def _cells(index: int, channel: Channel, ring: Ring, numbers: list[int]) -> tuple[Cell, ...]:
    calls = {call.seq: call for call in ring.calls if call.channel == index and numbers[0] <= call.seq <= numbers[-1]}
    cells = []
    for number in numbers:
        done = number <= (channel.completed or 0) or (channel.completed_age_s is None and number < channel.entered)
        state = (
            "absent"
            if number > channel.entered
            else "done"
            if done
            else "open"
            if channel.completed is not None
            else "unknown"
        )
        if (call := calls.get(number)) is None:
            cells.append(Cell(state=state))
        else:
            site, shapes = site_of(ring.stack_of(call)), call.operands.input_shapes[:1]
            operands = f"{list(shapes[0])} {call.operands.dtype}" if shapes and call.op != "all_to_all" else ""
            cells.append(Cell(call.op, place(site) if site else "", operands, state))
    return tuple(cells)
