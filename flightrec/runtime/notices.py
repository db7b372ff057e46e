"""Prints notices to the user, and makes a job's text safe to print."""

import contextlib
import os
import re

_STANDARD_ERROR = 2

_UNPRINTABLE = re.compile(
    "["
    "\x00-\x1f\x7f-\x9f"  # Control characters could drive the terminal.
    "\u2028\u2029"  # Line and paragraph separators could start a new line.
    "\u202a-\u202e\u2066-\u2069"  # Direction marks could reorder what is read.
    "\ud800-\udfff"  # Surrogates cannot be encoded.
    "]"
)


def printable(text: str) -> str:
    """Returns the text with an escape sequence in place of each character that is unsafe to print."""
    return _UNPRINTABLE.sub(_escape, text)


def say(text: str) -> None:
    """Prints one line on standard error. It takes one write, so that it does not mix with the job's own lines."""
    line = f"flightrec: {text}\n".encode(errors="replace")
    # That nobody is listening is no reason to stop.
    with contextlib.suppress(OSError):
        os.write(_STANDARD_ERROR, line)


def _escape(match: re.Match[str]) -> str:
    return match.group().encode("unicode_escape").decode()
