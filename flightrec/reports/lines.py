"""Styled lines, and the two ways to show them. A job's text is only ever text here."""

import os
from collections.abc import Iterable
from typing import TextIO

from flightrec.runtime import printable

Line = list[tuple[str, str]]  # Pieces of text, each with a rich style.


def plain(lines: Iterable[Line]) -> str:
    return "".join("".join(printable(text) for text, _ in line).rstrip() + "\n" for line in lines)


def show(lines: Iterable[Line], stream: TextIO) -> None:
    """In one write, so that the job's own output does not cut through it."""
    coloured = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    text = _coloured(lines) if coloured else plain(lines)
    stream.flush()
    stream.buffer.write(text.encode(stream.encoding, errors="replace"))
    stream.flush()


def _coloured(lines: Iterable[Line]) -> str:
    from rich.console import Console  # Slow to import, and a log never needs it.
    from rich.text import Text

    console = Console(force_terminal=True, soft_wrap=True)
    with console.capture() as captured:
        for line in lines:
            console.print(Text.assemble(*((printable(text), style) for text, style in line)))
    return captured.get()
