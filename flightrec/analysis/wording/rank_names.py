"""Names ranks in sentences, as the job itself knows them.

Replicas each count their ranks from 0. The evidence and the rules use flat numbers, which count across all replicas.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from flightrec.evidence.ranges import name_ranks
from flightrec.evidence.records import Process

_MOST_REPLICAS = 4


@dataclass(frozen=True)
class ReplicaRank:
    """A rank's replica, and its number within that."""

    replica: str
    rank: int


class RankNames:
    """Every sentence of a verdict gets the names of its ranks from here."""

    def __init__(self, processes: Iterable[Process]) -> None:
        in_replicas = [process for process in processes if process.replica]
        # A replica that has restarted takes over the numbers of the processes that it replaces.
        in_replicas.sort(key=lambda process: process.state != "exited")

        self._places: dict[int, ReplicaRank] = {}
        for process in in_replicas:
            if process.rank is not None:
                self._places[process.rank] = ReplicaRank(process.replica, process.rank_in_replica)
        self._replicas_have_one_rank = all(place.rank == 0 for place in self._places.values())

    @property
    def has_replicas(self) -> bool:
        return bool(self._places)

    def rank(self, number: int) -> str:
        """Returns `rank 3`, `replica train_3` or `rank 1 of replica train_1`."""
        return self.ranks([number])

    def ranks(self, numbers: Iterable[int], singular: str = "", plural: str = "") -> str:
        """Returns `ranks 0-2`, or given both forms of a verb, `rank 3 waits` or `ranks 0-2 wait`."""
        distinct = set(numbers)
        are_in_replicas = bool(distinct) and distinct <= self._places.keys()
        if not are_in_replicas:
            return name_ranks(distinct, singular, plural)

        verb = singular if len(distinct) == 1 else plural
        return f"{self._name_replicas(sorted(distinct))} {verb}".rstrip()

    def place_of(self, number: int | None) -> ReplicaRank | None:
        """Returns where a rank is, if it is in a replica."""
        if number is None:
            return None
        return self._places.get(number)

    def by_replica(self, numbers: Iterable[int]) -> dict[str | None, list[int]]:
        """Returns the ranks' numbers within each replica. Those that are in none keep their numbers, under None."""
        found: defaultdict[str | None, list[int]] = defaultdict(list)
        for number in numbers:
            place = self._places.get(number)
            if place is None:
                found[None].append(number)
            else:
                found[place.replica].append(place.rank)
        return found

    def _name_replicas(self, numbers: list[int]) -> str:
        by_replica = self.by_replica(numbers)
        if not self._replicas_have_one_rank:
            return _first_few([f"{name_ranks(ranks)} of replica {replica}" for replica, ranks in by_replica.items()])
        noun = "replica" if len(by_replica) == 1 else "replicas"
        return f"{noun} {_first_few([str(replica) for replica in by_replica])}"


def _first_few(names: list[str]) -> str:
    text = ", ".join(names[:_MOST_REPLICAS])
    left_out = len(names) - _MOST_REPLICAS
    if left_out > 0:
        text += f" and {left_out} more"
    return text
