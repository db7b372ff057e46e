"""`flightrec top`."""

import argparse
import contextlib
import shutil
import sys
import time

from flightrec.cli.asking import asker
from flightrec.evidence.errors import InputError
from flightrec.reports import Line, show, table
from flightrec.transport import StatusReply, StatusRequest

_EVERY_S = 1.0
_ENTER, _LEAVE, _CLEAR = "\x1b[?1049h\x1b[?25l", "\x1b[?25h\x1b[?1049l", "\x1b[H\x1b[J"


def main(options: argparse.Namespace) -> int:
    ask = asker(options)
    snapshot = ask(StatusRequest(), StatusReply)
    if not sys.stdout.isatty():
        with contextlib.suppress(BrokenPipeError):
            show(table(snapshot), sys.stdout)
        return 0
    ended = ""
    try:
        sys.stdout.write(_ENTER)
        while True:
            sys.stdout.write(_CLEAR)
            show(_fitted(list(table(snapshot))), sys.stdout)
            time.sleep(_EVERY_S)
            snapshot = ask(StatusRequest(), StatusReply)
    except KeyboardInterrupt:
        pass
    except (InputError, OSError):
        ended = "The job has ended, or no longer answers."
    finally:
        sys.stdout.write(_LEAVE)
    show([*table(snapshot), *([[(ended, "")]] if ended else [])], sys.stdout)
    return 0


def _fitted(lines: list[Line]) -> list[Line]:
    columns, rows = shutil.get_terminal_size()
    shown = [[(text[:columns], style) for text, style in line] for line in lines[: max(rows - 2, 3)]]
    more = f"{len(lines) - len(shown)} more rows. " if len(lines) > len(shown) else ""
    return [*shown, [(f"{more}Ctrl-C leaves.", "dim")]]
