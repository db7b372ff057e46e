"""Notices to the user, and making a job's text safe to print."""

import contextlib
import os
import re

# Control characters could drive the terminal, and direction marks could reorder what is read.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def say(text: str) -> None:
    """One line on standard error, in one write. Nobody listening is no reason to stop."""
    with contextlib.suppress(OSError):
        os.write(2, f"flightrec: {text}\n".encode(errors="replace"))
