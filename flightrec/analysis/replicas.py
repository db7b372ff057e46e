"""Replicas each count their ranks from 0. The rules number them all in one row; the verdict has the job's own names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from flightrec.evidence.job_text import with_job_text
from flightrec.evidence.ranges import name_ranks, sentence
from flightrec.evidence.records import Capture, Process
from flightrec.evidence.verdict import Consequence, Culprit, StackClass, Straggler, Verdict, Waiting

_RANKS = re.compile(r"\b(?P<noun>[Rr]ank)s? (?P<ranges>\d+(?:-\d+)?(?:,\d+(?:-\d+)?)*)\b")
_SPACE_AFTER_RANK = re.compile(r"(?:(?<=[Rr]ank)|(?<=[Rr]anks)) (?=\d)")
_THE_JOBS_SPACE = "\ufdd0"  # Unicode keeps this code for a program's internal use.
_MOST_NAMES = 4

_Many = TypeVar("_Many", Waiting, StackClass, Consequence)
_One = TypeVar("_One", Culprit, Straggler)


def with_the_jobs_words_marked(capture: Capture) -> Capture:
    """The rules quote the job, and its own "a tensor of rank 2" must not be reworded with their sentences."""
    if not any(process.replica for process in capture.processes):
        return capture
    return with_job_text(capture, lambda text: _SPACE_AFTER_RANK.sub(_THE_JOBS_SPACE, text))


def with_replicas(verdict: Verdict, capture: Capture) -> Verdict:
    """For a verdict on a capture whose words were marked."""
    living_last = sorted(capture.processes, key=lambda process: process.state != "exited")
    places = {process.rank: process for process in living_last if process.replica and process.rank is not None}
    if not places:
        return verdict

    def worded(text: str) -> str:
        return _RANKS.sub(lambda match: _reworded(match, places), text)

    verdict = replace(
        verdict,
        summary=worded(verdict.summary),
        culprits=tuple(_placed(culprit, places) for culprit in verdict.culprits),
        stragglers=tuple(_placed(straggler, places) for straggler in verdict.stragglers),
        waiting=tuple(_split(_by_awaited_replica(verdict.waiting, places), places)),
        stacks=tuple(_split(verdict.stacks, places)),
        consequences=tuple(_split(verdict.consequences, places)),
        evidence=tuple(map(worded, verdict.evidence)),
        next_steps=tuple(map(worded, verdict.next_steps)),
    )
    unmarked = msgspec.json.encode(verdict).replace(_THE_JOBS_SPACE.encode(), b" ")
    return msgspec.json.decode(unmarked, type=Verdict)


def _by_awaited_replica(entries: Iterable[Waiting], places: Mapping[int, Process]) -> Iterator[Waiting]:
    for entry in entries:
        if not entry.waits_for:
            yield entry
        for replica, ranks in _by_replica(entry.waits_for, places).items():
            yield replace(entry, waits_for=tuple(ranks), waits_for_replica=replica or None)


def _placed(entry: _One, places: Mapping[int, Process]) -> _One:
    place = None if entry.rank is None else places.get(entry.rank)
    return replace(entry, rank=place.rank_in_replica, replica=place.replica) if place else entry


def _split(entries: Iterable[_Many], places: Mapping[int, Process]) -> Iterator[_Many]:
    for entry in entries:
        for replica, ranks in _by_replica(entry.ranks, places).items():
            yield replace(entry, ranks=tuple(ranks), replica=replica or None)


def _by_replica(ranks: Iterable[int], places: Mapping[int, Process]) -> dict[str, list[int]]:
    found: defaultdict[str, list[int]] = defaultdict(list)
    for rank in ranks:
        place = places.get(rank)
        found[place.replica if place else ""].append(place.rank_in_replica if place else rank)
    return found


def _reworded(match: re.Match[str], places: Mapping[int, Process]) -> str:
    runs = [[int(end) for end in run.split("-")] for run in match["ranges"].split(",")]
    known = [rank for rank in sorted(places) if any(run[0] <= rank <= run[-1] for run in runs)]
    if len(known) < sum(run[-1] - run[0] + 1 for run in runs):
        return match[0]
    found = _by_replica(known, places)
    if any(place.rank_in_replica for place in places.values()):
        noun, names = "", [f"{name_ranks(ranks)} of replica {name}" for name, ranks in found.items()]
    else:
        noun, names = "replicas " if len(found) > 1 else "replica ", list(found)
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    text = noun + ", ".join(names[:_MOST_NAMES]) + more
    return sentence(text) if match["noun"] == "Rank" else text
