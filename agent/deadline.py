"""Calls on a file system that may hang. The job may be hung on that very one."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

_T = TypeVar("_T")


class Deadline:
    """While one call is overdue, no further one is made: it would only wait as long."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._overdue: Future[Any] | None = None

    def call(self, function: Callable[[], _T]) -> _T:
        """Raises TimeoutError, or whatever the function raises."""
        if self._overdue is None or self._overdue.done():
            future: Future[_T] = Future()
            # A pool's threads would be joined at exit, and this one may never return.
            threading.Thread(target=_run, args=(function, future), daemon=True).start()
            if wait([future], self._seconds).done:
                return future.result()
            self._overdue = future
        raise TimeoutError(f"its file system gave no answer in {self._seconds:g} s")


def _run(function: Callable[[], _T], future: Future[_T]) -> None:
    try:
        future.set_result(function())
    except Exception as error:
        future.set_exception(error)
