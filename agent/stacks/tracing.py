"""Which processes our own tracers are on. A process takes one at a time, and looks stopped while it has one."""

import contextlib
import threading
from collections.abc import Iterator

_changed = threading.Condition()
_traced: set[int] = set()


@contextlib.contextmanager
def turn(pid: int) -> Iterator[None]:
    with _changed:
        _changed.wait_for(lambda: pid not in _traced)  # Every turn has a deadline.
        _traced.add(pid)
    try:
        yield
    finally:
        with _changed:
            _traced.remove(pid)
            _changed.notify_all()


def is_traced(pid: int) -> bool:
    return pid in _traced
