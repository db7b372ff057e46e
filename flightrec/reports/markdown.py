"""A short report to paste into an issue."""

import re
from collections.abc import Iterable, Iterator

from flightrec.evidence.verdict import Verdict
from flightrec.reports.lines import plain
from flightrec.reports.terminal import details
from flightrec.runtime import printable

_MARKUP = re.compile(r"[\\`*_\[\]<>|~&!$#]")
_NUMBER = re.compile(r"\\#(\d+)")  # Or it becomes a link to that issue.
_LINKS = re.compile(r"(?<=@)(?=\w)|(?<=:)(?=//)|(?<=www)(?=\.)")


def markdown(verdict: Verdict) -> str:
    return "\n".join(_blocks(verdict)) + "\n"


def _blocks(verdict: Verdict) -> Iterator[str]:
    yield f"**flightrec: {verdict.kind.upper()}.** {_text(verdict.summary)}\n"
    yield f"Cause `{verdict.cause}`, confidence {verdict.confidence}, {verdict.state}.\n"
    if body := plain(details(verdict, whole=False)):
        yield _fenced(body) + "\n"
    yield from _listed("Next", verdict.next_steps)


def _listed(title: str, items: Iterable[str]) -> Iterator[str]:
    if lines := [f"- {_text(item)}" for item in items]:
        yield from (f"**{title}**\n", *lines)


def _text(text: str) -> str:
    """Neither markup, nor a link, nor a mention of somebody."""
    escaped = _MARKUP.sub(r"\\\g<0>", _LINKS.sub("\u2060", printable(text)))
    return _NUMBER.sub(r"<code>#\1</code>", escaped)


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}{fence}"
