"""Work that is done once for all the ranks that share an object: a history, a stack, or a set of ranks."""

from collections.abc import Callable
from typing import Any, TypeVar

_T = TypeVar("_T")


class Memo:
    def __init__(self) -> None:
        self._results: dict[tuple[object, ...], tuple[Any, object]] = {}

    def of(self, function: Callable[..., _T], *arguments: object) -> _T:
        """By the arguments' identities, since hashing one costs as much as the work. It keeps them alive for that."""
        key = (function, *map(id, arguments))
        found = self._results.get(key)
        if found is None:
            found = self._results[key] = function(*arguments), arguments
        result: _T = found[0]
        return result
