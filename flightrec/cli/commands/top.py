"""`flightrec top` shows a live job's ranks."""

import argparse
import contextlib
import shutil
import sys
import time
from collections.abc import Iterator

from flightrec.cli.asking import Asker, asker_for
from flightrec.evidence.errors import InputError
from flightrec.reports import Line, show, top_screen
from flightrec.transport import StatusReply, StatusRequest

_REFRESH_S = 1.0

# The footer takes one row of the screen, and the cursor another.
_RESERVED_ROWS = 2
_MIN_ROWS = 3

_ENTER_ALTERNATE_SCREEN = "\x1b[?1049h"
_LEAVE_ALTERNATE_SCREEN = "\x1b[?1049l"
_HIDE_CURSOR = "\x1b[?25l"
_SHOW_CURSOR = "\x1b[?25h"
_CLEAR_SCREEN = "\x1b[H\x1b[J"


def main(options: argparse.Namespace) -> int:
    asker = asker_for(options)
    status = asker.ask(StatusRequest(), StatusReply)
    if sys.stdout.isatty():
        _watch(asker, status)
    else:
        with contextlib.suppress(BrokenPipeError):
            show(top_screen(status), sys.stdout)
    return 0


def _watch(asker: Asker, status: StatusReply) -> None:
    """Redraws the table until Ctrl-C or the job's end, and then leaves the last one on the ordinary screen."""
    closing_lines: list[Line] = []
    with _alternate_screen():
        try:
            while True:
                _redraw(status)
                time.sleep(_REFRESH_S)
                status = asker.ask(StatusRequest(), StatusReply)
        except KeyboardInterrupt:
            pass
        except (InputError, OSError):
            closing_lines.append([("The job has ended, or no longer answers.", "")])
    show([*top_screen(status), *closing_lines], sys.stdout)


@contextlib.contextmanager
def _alternate_screen() -> Iterator[None]:
    try:
        sys.stdout.write(_ENTER_ALTERNATE_SCREEN + _HIDE_CURSOR)
        yield
    finally:
        sys.stdout.write(_SHOW_CURSOR + _LEAVE_ALTERNATE_SCREEN)


def _redraw(status: StatusReply) -> None:
    sys.stdout.write(_CLEAR_SCREEN)
    lines = list(top_screen(status))
    show(_fit_to_screen(lines), sys.stdout)


def _fit_to_screen(lines: list[Line]) -> list[Line]:
    """Returns as many of the lines as the screen holds, and a footer."""
    screen = shutil.get_terminal_size()
    rows = max(screen.lines - _RESERVED_ROWS, _MIN_ROWS)
    shown = [_cut(line, screen.columns) for line in lines[:rows]]

    footer = "Ctrl-C leaves."
    hidden = len(lines) - len(shown)
    if hidden:
        footer = f"{hidden} more rows. {footer}"
    return [*shown, [(footer, "dim")]]


def _cut(line: Line, columns: int) -> Line:
    return [(text[:columns], style) for text, style in line]
