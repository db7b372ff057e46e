"""Reports of NCCL's RAS, as JSON or as text. A file may hold several polls."""

import contextlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from flightrec.evidence.records import Communicator, Count, Member, Rank
from flightrec.readers.limits import MOST_RANKS, Unreadable

Poll = tuple[Communicator, ...]

_MISSING_COMMA = re.compile(r'("nvml_dev":\s*-?\d+)(\s*")')  # In NCCL 2.28.7 and 2.28.9.
_JSON_START = re.compile(r'\{\s*"(?:nccl_version|communicators)')
_IN_PROGRESS = 7
_NEW_POLL = re.compile(r"^\s*Communicators\.\.\.", re.MULTILINE)
_TABLE = re.compile(r"in group\s+per comm\s+per node")
_JOB_SUMMARY = re.compile(r"\(total\)\s+\(total\)\s+(?:\S+ +){4}(?P<gpus>\d{1,9})")
_TABLE_ROW = re.compile(r"(?P<group>\d{1,6}) +\d+ +\d+ +[\d-]+ +(?P<size>\d{1,9}) +\d+ +[A-Z]")
_HEADING = re.compile(r"#(?P<group>\d{1,6})-\d+ \((?P<hash>\w+)\) (?P<kind>[A-Z]+)")
_COUNTED = re.compile(r"(?:launched up to operation (?P<count>\d{1,18})|not launched any)")
_RANK = re.compile(r"Rank (?P<rank>\d{1,7})\b|The missing ranks?: (?P<ranks>[\d, ]+)$")
_PROCESS = re.compile(r"[Pp]rocess (?P<pid>\d{1,9}) on node (?P<host>\S+)")


class _Status(msgspec.Struct):
    async_error: int = 0
    init_state: int = 0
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


def is_report(start: bytes) -> bool:
    text = start.decode(errors="replace")
    return ('"communicators' in text and bool(_JSON_START.search(text))) or bool(_TABLE.search(text))


def polls_in(text: str) -> list[Poll]:
    polls = (
        list(_json_polls(text))
        if _JSON_START.search(text)
        else list(map(_text_poll, _NEW_POLL.split(text)[1:] or [text]))
    )
    if summary := _JOB_SUMMARY.search(text):
        polls = [tuple(replace(each, of_all=int(summary["gpus"])) for each in poll) for poll in polls]
    if not polls:
        raise Unreadable("is a RAS report that is cut short or damaged")
    if any(communicator.size > MOST_RANKS for poll in polls for communicator in poll):
        raise Unreadable(f"names ranks past the limit of {MOST_RANKS}")
    return polls


def compared(polls: Sequence[Poll]) -> Poll:
    """The last poll, with what the one before it says of whether each communicator has moved."""
    if len(polls) < 2:
        return polls[-1]
    before = {communicator.key: _counts(communicator) for communicator in polls[-2]}
    return tuple(replace(each, moved=before.get(each.key) != _counts(each)) for each in polls[-1])


def _counts(communicator: Communicator) -> object:
    return communicator.rest, {member.rank: member.count for member in communicator.members}


def _json_polls(text: str) -> Iterator[Poll]:
    text, end = _MISSING_COMMA.sub(r"\1,\2", text), 0
    for _ in range(1000):
        if (start := _JSON_START.search(text, end)) is None:
            return
        end = start.end()
        with contextlib.suppress(ValueError, RecursionError, msgspec.MsgspecError):
            loaded, end = json.JSONDecoder().raw_decode(text, start.start())
            yield tuple(
                Communicator(f"{c.hash} {c.secondary_hash}", c.size, tuple(map(_member, c.ranks + c.missing_ranks)))
                for c in msgspec.convert(loaded, _Report).communicators
            )


def _member(rank: _Rank) -> Member:
    status, counts = rank.status, rank.collective_counts
    failed = {status.async_error, status.init_state} - {0, _IN_PROGRESS}
    trouble = "dead" if status.considered_dead else "unresponsive" if status.unresponsive else "error" * bool(failed)
    return Member(rank.rank, rank.host, rank.pid, None if counts is None else sum(counts.values()), trouble)


def _text_poll(text: str) -> Poll:
    """It lists only the outliers, kind by kind of collective."""
    sizes: dict[str, int] = {}
    blocks: defaultdict[tuple[str, str], list[tuple[str, str]]] = defaultdict(list)
    gone: dict[tuple[str, int], str] = {}
    heading, section = None, ""
    for line in map(str.strip, text.splitlines()):
        if match := _TABLE_ROW.match(line):
            sizes[match["group"]] = int(match["size"])
        elif match := _HEADING.match(line):
            heading = match
        elif line in ("DEAD", "INCOMPLETE", "TIMEOUT", "Warnings"):
            heading, section = None, line
        elif heading is not None:
            blocks[heading["group"], heading["hash"]].append((heading["kind"], line))
        elif section in ("DEAD", "INCOMPLETE") and (match := _PROCESS.match(line)):
            gone[match["host"], int(match["pid"])] = "dead" if section == "DEAD" else "unresponsive"
    found = [_from_block(key, sizes.get(group, 0), lines, gone) for (group, key), lines in blocks.items()]
    fine = sizes.keys() - {group for group, _ in blocks}
    return (*found, *(Communicator(f"#{group}", sizes[group], ()) for group in sorted(fine)))


def _from_block(key: str, size: int, lines: list[tuple[str, str]], gone: dict[tuple[str, int], str]) -> Communicator:
    members: dict[int, Member] = {}
    kinds: list[tuple[list[int], dict[int, int]]] = []  # For each kind of collective: all counts, and listed ranks'.
    for kind, line in lines:
        if "operation counts" in line:
            kinds.append(([], {}))
        if kinds and (counted := _COUNTED.search(line)):
            kinds[-1][0].append(int(counted["count"] or 0))
        if not (named := _RANK.match(line)) or (kind == "MISMATCH" and not (kinds and kinds[-1][0])):
            continue
        process = _PROCESS.search(line)
        where = (process["host"], int(process["pid"])) if process else next(iter(gone)) if len(gone) == 1 else ("", 0)
        for rank in (int(number) for number in re.findall(r"\d{1,7}", named["rank"] or named["ranks"])):
            trouble = {"INCOMPLETE": gone.get(where, "unresponsive" * bool(gone)), "ERROR": "error"}.get(kind, "")
            members[rank] = Member(rank, *where, None, trouble or members.get(rank, Member(rank)).trouble)
            if kind == "MISMATCH":
                kinds[-1][1][rank] = kinds[-1][0][-1]
    # The commonest count comes first. Where a count's ranks are not listed, the rest cannot be given one.
    if not kinds or any(not counts or set(counts[1:]) - set(listed.values()) for counts, listed in kinds):
        return Communicator(key, size, tuple(members.values()), differs=bool(kinds))
    totals = {rank: sum(listed.get(rank, counts[0]) for counts, listed in kinds) for rank in members}
    listed = tuple(
        member if member.trouble else replace(member, count=totals[rank]) for rank, member in members.items()
    )
    return Communicator(key, size, listed, sum(counts[0] for counts, _ in kinds), differs=True)
