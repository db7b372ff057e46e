"""Who waits for whom, laid out from the waiters on the left to the culprits on the right."""

from collections import defaultdict
from dataclasses import dataclass

from flightrec.evidence.frames import place
from flightrec.evidence.ranges import name_ranks, sentence
from flightrec.evidence.verdict import Culprit, Verdict, Waiting

WIDTH, HEIGHT = 330, 66
_COLUMN, _ROW, _MARGIN = 400, 92, 14
_MOST_NODES = 14
_LONGEST_LABEL = 45

_Who = tuple[str | None, int | None]


@dataclass
class Node:
    members: set[_Who]
    title: str
    lines: tuple[str, str]
    role: str
    awaits: set[_Who]
    x: int = 0
    y: int = 0


@dataclass
class Graph:
    nodes: list[Node]
    edges: list[str]  # SVG paths.
    width: int
    height: int
    left_out: int


def graph(verdict: Verdict) -> Graph | None:
    every = [*_culprits(verdict), *_waiters(verdict)]
    nodes = every[:_MOST_NODES]
    if not any(node.role == "waiter" or node.awaits for node in nodes):
        return None
    edges = [
        (a, b) for a, one in enumerate(nodes) for b, other in enumerate(nodes) if a != b and one.awaits & other.members
    ]
    depths = {index: 0 for index, node in enumerate(nodes) if node.role == "culprit"}
    for index, node in enumerate(nodes):
        if node.role == "culprit" and any(a == index and depths.get(b) == 0 and b < a for a, b in edges):
            depths[index] = 1  # Culprits on a cycle face each other.
    while len(depths) < len(nodes):
        near = {a: depths[b] + 1 for a, b in edges if b in depths and a not in depths}
        depths |= near or {min(set(range(len(nodes))) - depths.keys()): 0}
    columns: defaultdict[int, list[Node]] = defaultdict(list)
    for index, depth in sorted(depths.items()):
        columns[max(depths.values()) - depth].append(nodes[index])
    rows = max(map(len, columns.values()))
    for column, members in columns.items():
        for row, node in enumerate(members):
            node.x, node.y = _MARGIN + column * _COLUMN, _MARGIN + row * _ROW + (rows - len(members)) * _ROW // 2
    paths = [_path(nodes[a], nodes[b], both_ways=(b, a) in edges) for a, b in edges]
    return Graph(nodes, paths, max(node.x for node in nodes) + WIDTH + 60, rows * _ROW + 4, len(every) - len(nodes))


def _culprits(verdict: Verdict) -> list[Node]:
    alike: defaultdict[object, list[Culprit]] = defaultdict(list)
    for culprit in verdict.culprits:
        alike[
            culprit.doing, culprit.site, culprit.replica, culprit.rank if verdict.cause == "wait-cycle" else 0
        ].append(culprit)
    nodes = []
    for same in alike.values():
        first, members = same[0], {(each.replica, each.rank) for each in same}
        waits = [waiting for waiting in verdict.waiting if members & _members(waiting)]
        awaits: set[_Who] = {(waiting.waits_for_replica, rank) for waiting in waits for rank in waiting.waits_for}
        lines = _short(first.doing), _short(place(first.site) if first.site else "")
        nodes.append(Node(members, _title(members, first.replica), lines, "culprit", awaits))
    return nodes


def _waiters(verdict: Verdict) -> list[Node]:
    """Each rank is drawn once, at the first call that it waits in."""
    blamed = {(culprit.replica, culprit.rank) for culprit in verdict.culprits}
    nodes, drawn = [], set(blamed)
    for waiting in verdict.waiting:
        if members := _members(waiting) - drawn:
            drawn |= members
            awaits: set[_Who] = {(waiting.waits_for_replica, rank) for rank in waiting.waits_for}
            call = waiting.op + (f" #{waiting.seq}" if waiting.seq and waiting.backend != "setup" else "")
            group = f"group {waiting.group}" if waiting.group not in ("", "default") else ""
            where = ", ".join(filter(None, (place(waiting.site) if waiting.site else "", group)))
            unspoken = blamed if not any(each.waits_for for each in verdict.waiting) else set()
            lines = _short(f"{'waits' if len(members) == 1 else 'wait'} in {call}"), _short(where)
            nodes.append(Node(members, _title(members, waiting.replica), lines, "waiter", awaits or unspoken))
    return nodes


def _members(waiting: Waiting) -> set[_Who]:
    return {(waiting.replica, rank) for rank in waiting.ranks}


def _title(members: set[_Who], replica: str | None) -> str:
    ranks = [rank for _, rank in members if rank is not None]
    return _short(sentence(name_ranks(ranks) if ranks else "a process") + (f" of {replica}" if replica else ""), 30)


def _short(text: str, most: int = _LONGEST_LABEL) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def _path(start: Node, end: Node, *, both_ways: bool) -> str:
    shift = (12 if start.x > end.x or (start.x == end.x and start.y > end.y) else -12) * both_ways
    y1, y2 = start.y + HEIGHT // 2 + shift, end.y + HEIGHT // 2 + shift
    if start.x == end.x:
        x = start.x + WIDTH
        return f"M{x},{y1} C{x + 50 + shift},{y1} {x + 50 + shift},{y2} {x + 3},{y2}"
    x1, x2 = (start.x + WIDTH, end.x - 3) if start.x < end.x else (start.x, end.x + WIDTH + 3)
    return f"M{x1},{y1} C{(x1 + x2) // 2},{y1} {(x1 + x2) // 2},{y2} {x2},{y2}"
