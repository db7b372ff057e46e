"""Styled lines, and the two ways to show them: plain, and in colour. A job's text is never read as markup."""

import contextlib
import os
import stat
from collections.abc import Iterable
from typing import TextIO

from flightrec.runtime import printable

# A line is pieces of text, each with the name of a rich style. The empty name is no style.
Line = list[tuple[str, str]]


def plain(lines: Iterable[Line]) -> str:
    """Returns the text of the lines, with no styles and with control characters escaped."""
    texts = []
    for line in lines:
        pieces = [printable(text) for text, _ in line]
        texts.append("".join(pieces).rstrip() + "\n")
    return "".join(texts)


def show(lines: Iterable[Line], stream: TextIO) -> None:
    """Prints the lines in one write, so that the job's own output cannot cut through them."""
    # A log is plain whatever the job's environment says, and is spared the import of rich.
    text = _for_terminal(lines, stream) if stream.isatty() else plain(lines)
    stream.flush()
    stream.buffer.write(text.encode(stream.encoding, errors="replace"))
    stream.flush()


def show_beside_job(lines: Iterable[Line], stream: TextIO) -> None:
    """Prints the lines on a stream that the job writes to as well. Its last line may be an open progress bar."""
    lines = list(lines)
    if not _is_at_start_of_line(stream):
        lines.insert(0, [])
    show(lines, stream)


def _is_at_start_of_line(stream: TextIO) -> bool:
    """Only a file can show that. A terminal or a pipe may be anywhere in a line."""
    with contextlib.suppress(OSError):
        status = os.fstat(stream.fileno())
        if not stat.S_ISREG(status.st_mode):
            return False
        if status.st_size == 0:
            return True
        # The descriptor itself is open only for writing.
        with open(f"/proc/self/fd/{stream.fileno()}", "rb") as file:
            file.seek(-1, os.SEEK_END)
            return file.read(1) == b"\n"
    return False


def _for_terminal(lines: Iterable[Line], terminal: TextIO) -> str:
    from rich.console import Console
    from rich.text import Text

    console = Console(file=terminal, soft_wrap=True)
    # Without colour, rich would still send the codes for bold and dim.
    if console.no_color or console.color_system is None:
        return plain(lines)

    with console.capture() as captured:
        for line in lines:
            pieces = [(printable(text), style) for text, style in line]
            console.print(Text.assemble(*pieces))
    return captured.get()
