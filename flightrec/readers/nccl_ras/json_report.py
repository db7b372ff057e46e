"""Reads a RAS report in JSON, which lists every member of every communicator."""

import contextlib
import json
import re

import msgspec

from flightrec.evidence.records import Communicator, Count, Member, Rank

_MOST_POLLS = 1000
_START = re.compile(r'\{\s*"(?:nccl_version|communicators)')
_MISSING_COMMA = re.compile(r'("nvml_dev":\s*-?\d+)(\s*")')  # NCCL 2.28.7 and 2.28.9 leave it out.
_NCCL_SUCCESS = 0
_NCCL_IN_PROGRESS = 7


class _Status(msgspec.Struct):
    async_error: int = _NCCL_SUCCESS
    init_state: int = _NCCL_SUCCESS
    unresponsive: bool = False
    considered_dead: bool = False


class _Rank(msgspec.Struct):
    rank: Rank
    host: str = ""
    pid: int = 0
    status: _Status = msgspec.field(default_factory=_Status)
    collective_counts: dict[str, Count] | None = None


class _Communicator(msgspec.Struct):
    hash: str
    size: Rank
    secondary_hash: str = ""
    ranks: list[_Rank] = []
    missing_ranks: list[_Rank] = []


class _Report(msgspec.Struct):
    communicators: list[_Communicator]


def has_json(text: str) -> bool:
    return _START.search(text) is not None


def read_polls(text: str) -> list[tuple[Communicator, ...]]:
    """Returns each poll that is whole. Other text may stand around and between them."""
    text = _MISSING_COMMA.sub(r"\1,\2", text)
    polls = []
    position = 0
    for _ in range(_MOST_POLLS):
        start = _START.search(text, position)
        if start is None:
            break
        position = start.end()
        with contextlib.suppress(ValueError, RecursionError, msgspec.MsgspecError):
            loaded, position = json.JSONDecoder().raw_decode(text, start.start())
            report = msgspec.convert(loaded, _Report)
            polls.append(tuple(map(_make_communicator, report.communicators)))
    return polls


def _make_communicator(reported: _Communicator) -> Communicator:
    members = tuple(map(_make_member, reported.ranks + reported.missing_ranks))
    return Communicator(f"{reported.hash} {reported.secondary_hash}", reported.size, members)


def _make_member(reported: _Rank) -> Member:
    counts = reported.collective_counts
    total = None if counts is None else sum(counts.values())
    return Member(reported.rank, reported.host, reported.pid, total, _trouble_in(reported.status))


def _trouble_in(status: _Status) -> str:
    if status.considered_dead:
        return "dead"
    if status.unresponsive:
        return "unresponsive"
    errors = {status.async_error, status.init_state} - {_NCCL_SUCCESS, _NCCL_IN_PROGRESS}
    return "error" if errors else ""
