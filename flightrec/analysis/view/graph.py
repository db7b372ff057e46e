"""Finds where waiting ends, in a graph whose edges lead from a waiter to those that it waits for."""

from collections.abc import Iterator, Mapping

Edges = Mapping[int, frozenset[int]]


def ends(edges: Edges) -> list[set[int]]:
    """Returns the sets that edges lead into and never out of: single nodes that wait for nobody, and cycles."""
    found = []
    for component in _ComponentSearch(edges).components():
        is_closed = all(edges.get(node, frozenset()) <= component for node in component)
        if is_closed:
            found.append(component)
    return found


class _ComponentSearch:
    """Tarjan's search for strongly connected components.

    It keeps a stack of its own and does not recurse, because a chain of waits may be as long as the job is wide.
    """

    def __init__(self, edges: Edges) -> None:
        self._edges = edges
        # The order in which nodes were first visited.
        self._order: dict[int, int] = {}
        # For each node that has no component yet, the lowest order that it is known to reach.
        self._lowest: dict[int, int] = {}
        self._unassigned: list[int] = []
        # The nodes that are being visited, each with the targets that it has left.
        self._path: list[tuple[int, Iterator[int]]] = []

    def components(self) -> Iterator[set[int]]:
        for start in self._edges:
            if start not in self._order:
                yield from self._search_from(start)

    def _search_from(self, start: int) -> Iterator[set[int]]:
        self._visit(start)
        while self._path:
            node, targets = self._path[-1]
            target = next(targets, None)
            if target is not None:
                self._follow_edge(node, target)
                continue

            self._path.pop()
            if self._lowest[node] == self._order[node]:
                yield self._take_component(node)
            else:
                parent, _ = self._path[-1]
                self._lowest[parent] = min(self._lowest[parent], self._lowest[node])

    def _visit(self, node: int) -> None:
        order = len(self._order)
        self._order[node] = order
        self._lowest[node] = order
        self._unassigned.append(node)
        self._path.append((node, iter(self._edges.get(node, ()))))

    def _follow_edge(self, node: int, target: int) -> None:
        if target not in self._order:
            self._visit(target)
        elif target in self._lowest:
            self._lowest[node] = min(self._lowest[node], self._order[target])

    def _take_component(self, root: int) -> set[int]:
        component: set[int] = set()
        while root not in component:
            node = self._unassigned.pop()
            del self._lowest[node]
            component.add(node)
        return component
