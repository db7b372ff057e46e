"""Lays out the section "Who waits for whom", from the waiters on the left to the culprits on the right."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from flightrec.evidence.verdict import Verdict
from flightrec.reports.page.graph_nodes import Node, culprit_nodes, waiter_nodes

_MOST_NODES = 14

# These are all in pixels.
_BOX_WIDTH = 330
_BOX_HEIGHT = 66
_COLUMN_WIDTH = 400
_ROW_HEIGHT = 92
_TOP_LEFT_MARGIN = 14
_RIGHT_MARGIN = 60  # An arrow within the last column curves out into it.
_BOTTOM_MARGIN = 4
_CURVE_REACH = 50
_ARROW_TIP_GAP = 3
_TWO_WAY_OFFSET = 12


@dataclass(frozen=True)
class Box:
    """A node, and where it is drawn."""

    node: Node
    x: int
    y: int
    width: int = _BOX_WIDTH
    height: int = _BOX_HEIGHT


@dataclass(frozen=True)
class Graph:
    boxes: list[Box]
    arrows: list[str]  # Each is an SVG path.
    width: int
    height: int
    nodes_left_out: int


class _Edge(NamedTuple):
    """One node waits for another. Both are indexes into the list of nodes."""

    waiter: int
    awaited: int


def wait_graph(verdict: Verdict) -> Graph | None:
    """Returns the drawing of a verdict's waits, or None if nobody waits."""
    all_nodes = culprit_nodes(verdict) + waiter_nodes(verdict)
    nodes = all_nodes[:_MOST_NODES]
    anybody_waits = any(node.role == "waiter" or node.awaits for node in nodes)
    if not anybody_waits:
        return None

    edges = _find_edges(nodes)
    columns = _arrange_in_columns(_find_depths(nodes, edges))
    row_count = max(len(indexes) for indexes in columns.values())
    boxes = _place_boxes(nodes, columns, row_count)

    arrows = []
    for edge in edges:
        is_two_way = _Edge(waiter=edge.awaited, awaited=edge.waiter) in edges
        arrows.append(_arrow(boxes[edge.waiter], boxes[edge.awaited], is_two_way=is_two_way))

    rightmost_x = max(box.x for box in boxes)
    return Graph(
        boxes=boxes,
        arrows=arrows,
        width=rightmost_x + _BOX_WIDTH + _RIGHT_MARGIN,
        height=row_count * _ROW_HEIGHT + _BOTTOM_MARGIN,
        nodes_left_out=len(all_nodes) - len(nodes),
    )


def _find_edges(nodes: list[Node]) -> list[_Edge]:
    edges = []
    for waiter_index, waiter in enumerate(nodes):
        for other_index, other in enumerate(nodes):
            waits_for_other = not waiter.awaits.isdisjoint(other.members)
            if waits_for_other and waiter_index != other_index:
                edges.append(_Edge(waiter_index, other_index))
    return edges


def _find_depths(nodes: list[Node], edges: list[_Edge]) -> dict[int, int]:
    """Returns, for the index of each node, how many columns it stands to the left of the culprits."""
    depths = _culprit_depths(nodes, edges)
    while len(depths) < len(nodes):
        next_level = {}
        for edge in edges:
            if edge.awaited in depths and edge.waiter not in depths:
                next_level[edge.waiter] = depths[edge.awaited] + 1

        if not next_level:
            # None of the remaining nodes waits for a placed one, so the first of them starts a new chain.
            unplaced = [index for index in range(len(nodes)) if index not in depths]
            next_level[unplaced[0]] = 0
        depths.update(next_level)
    return depths


def _culprit_depths(nodes: list[Node], edges: list[_Edge]) -> dict[int, int]:
    """Puts the culprits at depth 0, except that one that waits for an earlier one there stands opposite it."""
    depths: dict[int, int] = {}
    for index, node in enumerate(nodes):
        if node.role != "culprit":
            continue
        awaited_depths = [depths.get(edge.awaited) for edge in edges if edge.waiter == index]
        depths[index] = 1 if 0 in awaited_depths else 0
    return depths


def _arrange_in_columns(depths: dict[int, int]) -> dict[int, list[int]]:
    """Returns the indexes of the nodes in each column. Column 0 is the leftmost."""
    deepest = max(depths.values())
    columns: defaultdict[int, list[int]] = defaultdict(list)
    for index, depth in sorted(depths.items()):
        columns[deepest - depth].append(index)
    return columns


def _place_boxes(nodes: list[Node], columns: dict[int, list[int]], row_count: int) -> list[Box]:
    """Returns a box for each node, in the nodes' order. Each column is centred beside the tallest."""
    boxes = {}
    for column, indexes in columns.items():
        x = _TOP_LEFT_MARGIN + column * _COLUMN_WIDTH
        empty_rows = row_count - len(indexes)
        top = _TOP_LEFT_MARGIN + empty_rows * _ROW_HEIGHT // 2
        for row, index in enumerate(indexes):
            boxes[index] = Box(nodes[index], x, top + row * _ROW_HEIGHT)
    return [boxes[index] for index in range(len(nodes))]


def _arrow(start: Box, end: Box, *, is_two_way: bool) -> str:
    """Returns the SVG path of a curve from one box to another."""
    # Two arrows between the same boxes are moved apart, so that both can be seen.
    offset = 0
    if is_two_way:
        points_backwards = (start.x, start.y) > (end.x, end.y)
        offset = _TWO_WAY_OFFSET if points_backwards else -_TWO_WAY_OFFSET
    start_y = start.y + _BOX_HEIGHT // 2 + offset
    end_y = end.y + _BOX_HEIGHT // 2 + offset

    if start.x == end.x:
        start_x = start.x + _BOX_WIDTH
        end_x = start_x + _ARROW_TIP_GAP
        bend_x = start_x + _CURVE_REACH + offset
    elif start.x < end.x:
        start_x = start.x + _BOX_WIDTH
        end_x = end.x - _ARROW_TIP_GAP
        bend_x = (start_x + end_x) // 2
    else:
        start_x = start.x
        end_x = end.x + _BOX_WIDTH + _ARROW_TIP_GAP
        bend_x = (start_x + end_x) // 2
    return f"M{start_x},{start_y} C{bend_x},{start_y} {bend_x},{end_y} {end_x},{end_y}"
