"""Which processes our own tracers are on. A process takes one at a time, and looks stopped while it has one."""

import contextlib
import threading
from collections.abc import Iterator

_changed = threading.Condition()
_traced: set[int] = set()


@contextlib.contextmanager
def sole_tracer(pid: int) -> Iterator[None]:
    """Waits until none of our tracers is on the process, and keeps the others off it meanwhile."""
    with _changed:
        _changed.wait_for(lambda: pid not in _traced)  # Every tracer has a deadline.
        _traced.add(pid)
    try:
        yield
    finally:
        with _changed:
            _traced.remove(pid)
            _changed.notify_all()


def is_traced(pid: int) -> bool:
    return pid in _traced
