"""Where waiting ends."""

from collections.abc import Iterator, Mapping


def ends(edges: Mapping[int, frozenset[int]]) -> list[set[int]]:
    """The sets that edges lead into and never out of: single ranks that wait for nobody, and cycles."""
    return [
        component
        for component in _components(edges)
        if all(edges.get(rank, frozenset()) <= component for rank in component)
    ]


def _components(edges: Mapping[int, frozenset[int]]) -> Iterator[set[int]]:
    """Tarjan's strongly connected components, without recursion: a chain may be as long as the job is wide."""
    order: dict[int, int] = {}
    lowest: dict[int, int] = {}  # Only for ranks whose component is still open.
    pending: list[int] = []
    path: list[tuple[int, Iterator[int]]] = []

    def visit(rank: int) -> None:
        order[rank] = lowest[rank] = len(order)
        pending.append(rank)
        path.append((rank, iter(edges.get(rank, ()))))

    for start in edges:
        if start not in order:
            visit(start)
        while path:
            rank, targets = path[-1]
            target = next(targets, None)
            if target is None:
                path.pop()
                if lowest[rank] < order[rank]:
                    lowest[path[-1][0]] = min(lowest[path[-1][0]], lowest[rank])
                    continue
                component: set[int] = set()
                while rank not in component:
                    component.add(pending[-1])
                    del lowest[pending.pop()]
                yield component
            elif target not in order:
                visit(target)
            elif target in lowest:
                lowest[rank] = min(lowest[rank], order[target])
