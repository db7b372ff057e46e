"""Shows on a terminal how much has been read, once reading takes a while."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

_AFTER_S = 0.5
_EVERY_S = 0.2
_CLEAR_LINE = "\r\x1b[K"


@contextlib.contextmanager
def show_progress(total_bytes: int) -> Iterator[Callable[[int], None] | None]:
    """Yields a function to call with the size of each piece that is read, or None if there is no terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    line = _ProgressLine(total_bytes)
    try:
        yield line.advance
    finally:
        line.clear()


class _ProgressLine:
    """It draws only when it is called. It must start no thread, because the reader of dumps forks."""

    def __init__(self, total_bytes: int) -> None:
        self._total_bytes = total_bytes
        self._read_bytes = 0
        self._next_draw_at = time.monotonic() + _AFTER_S
        self._is_shown = False

    def advance(self, byte_count: int) -> None:
        self._read_bytes += byte_count
        now = time.monotonic()
        if now > self._next_draw_at:
            self._next_draw_at = now + _EVERY_S
            self._draw()

    def clear(self) -> None:
        if self._is_shown:
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)

    def _draw(self) -> None:
        amount = str(self._read_bytes >> 20)
        # The total leaves out pipes, whose size is not known.
        if self._read_bytes <= self._total_bytes:
            amount += f" of {self._total_bytes >> 20}"
        self._is_shown = True
        print(f"\rflightrec: read {amount} MB", end="", file=sys.stderr, flush=True)
