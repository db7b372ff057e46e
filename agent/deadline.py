"""Puts a deadline on calls to a file system that may hang. The job may be hung on that very one."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

_T = TypeVar("_T")


class Deadline:
    """Runs each call on a thread of its own. While one is overdue it makes no other, which would wait as long."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._overdue: Future[Any] | None = None

    def call(self, function: Callable[[], _T]) -> _T:
        """Returns the function's result. Raises TimeoutError, or whatever the function raises."""
        is_still_hung = self._overdue is not None and not self._overdue.done()
        if is_still_hung:
            raise self._timeout_error()
        future = _start_in_thread(function)
        if not wait([future], self._seconds).done:
            self._overdue = future
            raise self._timeout_error()
        return future.result()

    def _timeout_error(self) -> TimeoutError:
        return TimeoutError(f"its file system gave no answer in {self._seconds:g} s")


def _start_in_thread(function: Callable[[], _T]) -> Future[_T]:
    future: Future[_T] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    # A pool will not do, because its threads are joined at exit and this one may never return.
    threading.Thread(target=run, daemon=True).start()
    return future
