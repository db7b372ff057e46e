"""Works out what a job's dumps, taken together, say of each group."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from flightrec.evidence.records import Call, Group
from flightrec.readers.calls import group_of
from flightrec.readers.flight_recorder.gloo import find_finished_calls
from flightrec.readers.flight_recorder.summary import DumpSummary
from flightrec.readers.flight_recorder.transfers import find_peers_in_doubt


@dataclass
class GroupState:
    """What all the dumps together say of one group."""

    group: Group
    has_transfers: bool
    latest: int = 0  # The highest number of a collective that any member has entered.
    awaited: int | None = None  # The lowest number of a collective that is open on any member.
    peers_in_doubt: dict[int, set[int]] = field(default_factory=dict)  # By rank.
    finished: dict[int, str] = field(default_factory=dict)  # By number: the ops that only seem to be open.


class JobGroups:
    """The state of every group that some rank has an entry in."""

    def __init__(self, summaries: Mapping[int, DumpSummary], decode_calls: Callable[[bytes], Sequence[Call]]) -> None:
        self._decode_calls = decode_calls
        self._member_lists = _parse_member_lists(summaries)
        self.world_size = _find_world_size(summaries, self._member_lists)
        self.by_name: dict[str, GroupState] = {}
        self.by_rank: defaultdict[int, list[GroupState]] = defaultdict(list)

        mixed: set[str] = set()
        users: defaultdict[str, dict[int, DumpSummary]] = defaultdict(dict)
        for rank, summary in summaries.items():
            mixed |= summary.mixed
            for series in summary.series:
                users[series.group][rank] = summary
        waiting = {rank for rank, summary in summaries.items() if summary.has_open_calls}
        for name, its_users in users.items():
            self._add_group(name, its_users, waiting, has_transfers=name in mixed)
        for summary in summaries.values():
            self._note_progress(summary)

    def _add_group(self, name: str, users: dict[int, DumpSummary], waiting: set[int], *, has_transfers: bool) -> None:
        example = next(iter(users.values()))
        description = example.descriptions.get(name, "")
        members = self._member_lists.get(example.members.get(name, ""))
        if not members:
            # Gloo lists no group by name, and then a group is known by the ranks that have used it.
            members = list(range(self.world_size)) if description == "default_pg" else sorted(users)

        state = GroupState(group_of(name, example.backend, members, description), has_transfers)
        if has_transfers:
            state.peers_in_doubt = find_peers_in_doubt(state.group, users, waiting)
        if example.backend == "gloo":
            state.finished = find_finished_calls(state.group, users.values(), self._decode_calls)
        self.by_name[name] = state
        for rank in members:
            self.by_rank[rank].append(state)

    def _note_progress(self, summary: DumpSummary) -> None:
        for series in summary.series:
            if series.peer is not None:
                continue
            state = self.by_name[series.group]
            state.latest = max(state.latest, series.entered)
            oldest = series.oldest_open
            if oldest and (state.awaited is None or oldest < state.awaited):
                state.awaited = oldest


def _parse_member_lists(summaries: Mapping[int, DumpSummary]) -> dict[str, list[int]]:
    """Returns the ranks in each distinct text that lists a group's members."""
    lists = {}
    for summary in summaries.values():
        for text in summary.members.values():
            if text and text not in lists:
                lists[text] = list(map(int, text.split(",")))
    return lists


def _find_world_size(summaries: Mapping[int, DumpSummary], member_lists: dict[str, list[int]]) -> int:
    highest_listed = max(map(max, member_lists.values()), default=0)
    highest_dumped = max(summaries)
    return max(highest_listed, highest_dumped) + 1
