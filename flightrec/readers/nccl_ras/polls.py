"""Finds the polls in a RAS report, and compares one poll with the next."""

from collections.abc import Sequence

from msgspec.structs import replace

from flightrec.evidence.records import Communicator
from flightrec.readers.limits import MOST_RANKS, Unreadable
from flightrec.readers.nccl_ras import json_report, text_report

Poll = tuple[Communicator, ...]


def is_report(start: bytes) -> bool:
    """Returns whether a file that starts with these bytes is a RAS report."""
    text = start.decode(errors="replace")
    is_json_report = '"communicators' in text and json_report.has_json(text)
    return is_json_report or text_report.has_table(text)


def read_ras_polls(text: str) -> list[Poll]:
    """Returns the polls of a report, oldest first. There is at least one."""
    polls = json_report.read_polls(text) if json_report.has_json(text) else text_report.read_polls(text)
    if not polls:
        raise Unreadable("is a RAS report that is cut short or damaged")
    for poll in polls:
        if any(communicator.size > MOST_RANKS for communicator in poll):
            raise Unreadable(f"names ranks past the limit of {MOST_RANKS}")
    gpus = text_report.count_gpus(text)
    if gpus is None:
        return polls
    return [_with_gpu_count(poll, gpus) for poll in polls]


def compare_polls(polls: Sequence[Poll]) -> Poll:
    """Returns the last poll, in which each communicator says whether it has moved since the poll before."""
    if len(polls) < 2:
        return polls[-1]
    earlier_counts = {communicator.key: _counts_of(communicator) for communicator in polls[-2]}
    communicators = []
    for communicator in polls[-1]:
        moved = earlier_counts.get(communicator.key) != _counts_of(communicator)
        communicators.append(replace(communicator, moved=moved))
    return tuple(communicators)


def _with_gpu_count(poll: Poll, gpus: int) -> Poll:
    return tuple(replace(communicator, of_all=gpus) for communicator in poll)


def _counts_of(communicator: Communicator) -> object:
    listed = {member.rank: member.count for member in communicator.members}
    return communicator.rest, listed
