"""The boxes of the section "Who waits for whom": which ranks each stands for, what it says, and whom it awaits."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal

from flightrec.evidence import causes
from flightrec.evidence.frames import format_place
from flightrec.evidence.ranges import capitalize_first, format_ranks, name_ranks
from flightrec.evidence.verdict import Culprit, Verdict, Waiting
from flightrec.reports.phrases import shortened

_LONGEST_TITLE = 30
_LONGEST_LINE = 45

# A replica, if the job has any, and a rank within it. That is how the verdict names a rank.
RankId = tuple[str | None, int | None]


@dataclass(frozen=True)
class Node:
    role: Literal["culprit", "waiter"]  # This is its class in the style sheet.
    members: set[RankId]
    awaits: set[RankId]
    title: str
    doing: str
    place: str

    @property
    def search_text(self) -> str:
        """What a click on the box puts into the search field: its ranks, up to where their list is cut short."""
        text = format_ranks(_rank_numbers(self.members))
        text, _, _ = text.partition(" ")
        text, _, _ = text.partition(",…")
        return text


def culprit_nodes(verdict: Verdict) -> list[Node]:
    """Returns a node for each set of culprits that are doing the same thing in the same place."""
    culprits_wait = causes.by_id(verdict.cause).culprits_wait
    alike: defaultdict[Hashable, list[Culprit]] = defaultdict(list)
    for culprit in verdict.culprits:
        # Culprits that wait for each other get a node each, so that the arrows between them can be drawn.
        own_node = culprit.rank if culprits_wait else None
        alike[culprit.doing, culprit.site, culprit.replica, own_node].append(culprit)
    return [_culprit_node(culprits, verdict) for culprits in alike.values()]


def _culprit_node(culprits: list[Culprit], verdict: Verdict) -> Node:
    members = {(culprit.replica, culprit.rank) for culprit in culprits}
    awaits: set[RankId] = set()
    for waiting in verdict.waiting:
        if not members.isdisjoint(_waiters(waiting)):
            awaits |= _awaited(waiting)

    first = culprits[0]
    site = format_place(first.site) if first.site else ""
    return Node(
        role="culprit",
        members=members,
        awaits=awaits,
        title=_title(members, first.replica),
        doing=shortened(first.doing, _LONGEST_LINE),
        place=shortened(site, _LONGEST_LINE),
    )


def waiter_nodes(verdict: Verdict) -> list[Node]:
    """Returns a node for each call that ranks wait in. A rank is drawn only once, at the first such call."""
    culprits = {(culprit.replica, culprit.rank) for culprit in verdict.culprits}
    # If no wait says whom it is for, as where only stacks show the waits, the arrows go to the culprits.
    any_wait_names_a_rank = any(waiting.waits_for for waiting in verdict.waiting)

    nodes = []
    drawn = set(culprits)
    for waiting in verdict.waiting:
        members = _waiters(waiting) - drawn
        if not members:
            continue
        drawn |= members
        verb = "waits" if len(members) == 1 else "wait"
        node = Node(
            role="waiter",
            members=members,
            awaits=_awaited(waiting) if any_wait_names_a_rank else culprits,
            title=_title(members, waiting.replica),
            doing=shortened(f"{verb} in {_describe_call(waiting)}", _LONGEST_LINE),
            place=shortened(_describe_place(waiting), _LONGEST_LINE),
        )
        nodes.append(node)
    return nodes


def _describe_call(waiting: Waiting) -> str:
    if waiting.seq and waiting.backend != "setup":
        return f"{waiting.op} #{waiting.seq}"
    return waiting.op


def _describe_place(waiting: Waiting) -> str:
    parts = []
    if waiting.site:
        parts.append(format_place(waiting.site))
    if waiting.group not in ("", "default"):
        parts.append(f"group {waiting.group}")
    return ", ".join(parts)


def _title(members: set[RankId], replica: str | None) -> str:
    ranks = _rank_numbers(members)
    title = capitalize_first(name_ranks(ranks)) if ranks else "A process"
    if replica:
        title += f" of {replica}"
    return shortened(title, _LONGEST_TITLE)


def _waiters(waiting: Waiting) -> set[RankId]:
    return {(waiting.replica, rank) for rank in waiting.ranks}


def _awaited(waiting: Waiting) -> set[RankId]:
    return {(waiting.waits_for_replica, rank) for rank in waiting.waits_for}


def _rank_numbers(members: set[RankId]) -> list[int]:
    return [rank for _, rank in members if rank is not None]
