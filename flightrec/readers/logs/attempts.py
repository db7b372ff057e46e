"""Which of several files are of an earlier attempt or job than the rest."""

import re
from collections.abc import Iterable

from flightrec.readers.logs.facts import RESTART_S, Facts

_FOLDER = re.compile(r"(?P<run>(?:.*/)?)attempt_(?P<attempt>\d{1,6})/\d+/[^/]+$")  # Of torchrun's --log-dir.


def of_earlier_attempts(files: Iterable[str]) -> set[str]:
    found = [match for match in map(_FOLDER.match, files) if match]
    last = {match["run"]: int(match["attempt"]) for match in sorted(found, key=lambda match: int(match["attempt"]))}
    return {match.string for match in found if int(match["attempt"]) < last[match["run"]]}


def of_earlier_jobs(facts: Facts) -> set[str]:
    """Those whose job had failed before another file's first step. A step before that shows that the clocks agree."""
    firsts = facts.first_clocks
    over = {file: at for file, at in facts.last_closes.items() if any(first <= at for first in firsts.values())}
    old = {file for file, at in over.items() if any(first > at + RESTART_S for first in firsts.values())}
    end = max((over[file] for file in old), default=None)
    return old | {file for file, last in facts.last_clocks.items() if end is not None and last <= end}
