"""How much has been read, on a terminal, once reading takes a while."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

_AFTER_S = 0.5
_EVERY_S = 0.2


@contextlib.contextmanager
def progress(total_bytes: int) -> Iterator[Callable[[int], None]]:
    """With no thread, since the reader forks."""
    done, due, shown = 0, time.monotonic() + _AFTER_S, False

    def advance(count: int) -> None:
        nonlocal done, due, shown
        done += count
        if time.monotonic() > due:
            due, shown = time.monotonic() + _EVERY_S, True
            of = f" of {total_bytes >> 20}" if total_bytes >= done else ""
            print(f"\rflightrec: read {done >> 20}{of} MB", end="", file=sys.stderr, flush=True)

    try:
        yield advance if sys.stderr.isatty() else lambda _: None
    finally:
        if shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
