"""Holds how far each rank has got in each group, and gives that as rings."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from flightrec.evidence.records import Call, Channel, Group, Quote, Ring


class Position(NamedTuple):
    """How far one rank has got in one group."""

    channel: Channel
    call: Call | None = None


@dataclass
class Waits:
    world_size: int
    positions: defaultdict[int, dict[Group, Position]] = field(default_factory=lambda: defaultdict(dict))  # By rank.
    waiters: set[int] = field(default_factory=set)
    quotes: list[Quote] = field(default_factory=list)
    doubt: str = ""  # Why a rank's silence means nothing here.
    waited_s: float = 0.0

    def include_ranks(self, ranks: Iterable[int]) -> None:
        """Widens the world so that it has these ranks."""
        self.world_size = max(self.world_size, max(ranks, default=-1) + 1)

    def add_position(self, rank: int, group: Group, *, entered: int, completed: int, call: Call | None = None) -> None:
        """Notes how far a rank has got. The first word on a rank in a group stands."""
        channel = Channel(group, "collective", entered, completed=completed, completed_age_s=0.0)
        self.positions[rank].setdefault(group, Position(channel, call))
        if entered > completed:
            self.waiters.add(rank)

    def rings(self) -> Iterator[tuple[int, Ring]]:
        """Yields each rank with its ring."""
        self._level_unknown_positions()
        for rank, positions in self.positions.items():
            channels = []
            calls = []
            for index, (channel, call) in enumerate(positions.values()):
                channels.append(channel)
                if call is not None:
                    calls.append(Call(index, call.seq, call.op, torch_seq=call.seq, operands=call.operands))
            yield rank, Ring(tuple(channels), calls=tuple(calls))

    def _level_unknown_positions(self) -> None:
        """Puts a rank level with the rest in each group that it says nothing of, so that it is not blamed there."""
        furthest: dict[Group, int] = {}
        for positions in self.positions.values():
            for group, position in positions.items():
                furthest[group] = max(furthest.get(group, 0), position.channel.entered)
        for group, count in furthest.items():
            level = Position(Channel(group, "collective", count, completed=count))
            for rank in self.positions.keys() & set(group.ranks()):
                self.positions[rank].setdefault(group, level)
