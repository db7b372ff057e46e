"""Which global rank a line is from, by everything that the logs say of who is where."""

from collections import defaultdict

from flightrec.readers.limits import MOST_RANKS
from flightrec.readers.logs.facts import Facts, StackDump
from flightrec.readers.logs.lines import Who


class Census:
    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self.homes = dict(facts.homes)
        for who in (event.who for event in facts.events.values()):
            if who.rank is not None and who.pid:
                self.homes[who.rank] = who.host or self.homes.get(who.rank, ("", 0))[0], who.pid
        self._by_pid: defaultdict[int, list[tuple[str, int]]] = defaultdict(list)
        for rank, (host, pid) in self.homes.items():
            self._by_pid[pid].append((host, rank))
        apart = all(task is None or ranks == {task} for (_, task, _), ranks in facts.heard.items())
        one_each = len(facts.tasks) > 1 and all(len(t) == 1 and min(t).isdecimal() for t in facts.tasks.values())
        may_be_nodes = one_each and not facts.heard and not facts.homes
        self._tasks_are_ranks = apart and not facts.has_launcher and not may_be_nodes
        # Launchers that share a file and do not sign their lines cannot be told apart.
        self.local_size = max([facts.local_size, *(len(pids) for (_, name), pids in facts.workers.items() if name)])
        unsigned = [len(pids) for (_, name), pids in facts.workers.items() if not name]
        heard = [rank + 1 for ranks in facts.heard.values() for rank in ranks]
        self.size = max([facts.size, self.local_size, *unsigned, *heard, *(rank + 1 for rank in self.homes)])
        dumped = (self.rank_of(event.who) for event in facts.events.values() if isinstance(event, StackDump))
        self.size = max([self.size, *(rank + 1 for rank in dumped if rank is not None)])
        self.size = max([self.size, *(t + 1 for t in facts.file_tasks if t < MOST_RANKS and self._tasks_are_ranks)])

    def rank_of(self, who: Who) -> int | None:
        rank = self._rank_of(who)
        return rank if rank is not None and 0 <= rank < MOST_RANKS else None

    def _rank_of(self, who: Who) -> int | None:
        if who.rank is not None:
            return who.rank
        # Pids repeat across hosts, and one host may have several names.
        found = self._by_pid.get(who.pid, []) if who.pid else []
        found = [each for each in found if each[0] == who.host] or found
        elsewhere = who.host and found and found[0][0] != who.host and who.host in {h for h, _ in self.homes.values()}
        if len(found) == 1 and not elsewhere:
            return found[0][1]
        if who.local is not None:
            first = self._first_rank(who)
            return None if first is None else first + who.local
        return who.task if self._tasks_are_ranks else None

    def _first_rank(self, who: Who) -> int | None:
        if who.place in self._facts.first_ranks:
            return self._facts.first_ranks[who.place]
        heard = self._facts.heard.get(who.place)
        if heard and self.local_size and min(heard) // self.local_size == max(heard) // self.local_size:
            return min(heard) // self.local_size * self.local_size
        return 0 if 0 < self._facts.size == self.local_size else None

    def home_of(self, who: Who, rank: int | None) -> tuple[str, int]:
        host, pid = self.homes.get(-1 if rank is None else rank, ("", 0))
        return host or self._facts.hosts.get(who.place) or who.host, pid or who.pid
