"""The agents, and the latest that each has said."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from flightrec.evidence.records import Missing, Process
from flightrec.progress import Wait, align, current_ranks, expected_ranks, standing_still
from flightrec.transport import Goodbye, Heartbeat

_SILENT_AFTER_S = 3.0
_LOST_AFTER_S = 10.0
_LAUNCH_GAP_S = 0.5


@dataclass
class _Node:
    peer: bytes
    heartbeat: Heartbeat
    heard_at: float
    warned: bool = False
    vanished: bool = False


class Nodes:
    def __init__(self) -> None:
        self._nodes: dict[str, _Node] = {}  # Those on which the job still runs, as far as is known.
        self._lost_hosts: set[str] = set()  # Of earlier collectors.
        self._ranks: dict[int, Process] | None = None
        self._launched_at = 0.0  # When the latest new rank appeared.
        self._some_vanished = False
        self._beat_s, self._silent_after_s = 0.0, _SILENT_AFTER_S
        self.has_ranks = False  # Ever.
        self.departed: dict[str, Goodbye] = {}

    def allow_for(self, beat_s: float) -> None:
        self._beat_s, self._silent_after_s = beat_s, _SILENT_AFTER_S + 2 * beat_s

    def __len__(self) -> int:
        return len(self._nodes)

    def __contains__(self, node: str) -> bool:
        return node in self._nodes

    def any_is_heard(self, now: float) -> bool:
        return any(now - node.heard_at < self._silent_after_s and not node.vanished for node in self._nodes.values())

    def hear(self, peer: bytes, heartbeat: Heartbeat, now: float) -> bool:
        """Returns whether that node's agent is new, or back from a silence."""
        if heartbeat.node in self.departed:
            return False
        known = self._nodes.get(heartbeat.node)
        ids, before = (
            [rank.id for rank in beat.ranks] if beat else [] for beat in (heartbeat, known and known.heartbeat)
        )
        if ids != before and set(ids).difference(before):
            self.departed.clear()  # A rank that starts now is of a later launch than any that has ended.
            self._launched_at = now
            if self._some_vanished:
                self._nodes = {name: node for name, node in self._nodes.items() if not node.vanished}
                self._some_vanished = False
        self._nodes[heartbeat.node], self._ranks = _Node(peer, heartbeat, now), None
        self.has_ranks |= bool(heartbeat.ranks)
        if heartbeat.lost:
            self._lost_hosts.add(heartbeat.lost)
        return known is None or known.peer != peer or now - known.heard_at >= self._silent_after_s

    def part(self, goodbye: Goodbye) -> None:
        self._nodes.pop(goodbye.node, None)
        self.departed[goodbye.node], self._ranks = goodbye, None

    def hang_up(self, peers: Collection[bytes]) -> None:
        """Where no wrapper lingers, a closed connection is all that is heard of the last task's end."""
        for name, node in list(self._nodes.items()):
            if node.peer in peers and not node.heartbeat.wrapped and not node.vanished:
                node.vanished, self._some_vanished, self._ranks = True, True, None
                node.heartbeat = replace(node.heartbeat, ranks=tuple(map(_as_vanished, node.heartbeat.ranks)))
                if self._launched_at > node.heard_at + _LAUNCH_GAP_S + self._beat_s:
                    del self._nodes[name]

    def vanished_ranks(self, now: float) -> Iterator[Process]:
        vanished = [node for node in self._nodes.values() if node.vanished]
        first_at = min((node.heard_at for node in vanished), default=now)
        for node in vanished:
            # Slow heartbeats, which may also be read a beat late, do not tell which of two close ends came first.
            since_s = round(now - max(first_at, node.heard_at - 2 * self._beat_s), 2)
            yield from (r if r.vanished_s is None else replace(r, vanished_s=since_s) for r in node.heartbeat.ranks)

    def peers(self, now: float) -> set[bytes]:
        """The agents that are not silent."""
        return {n.peer for n in self._nodes.values() if now - n.heard_at < self._silent_after_s and not n.vanished}

    def missing(self, answered: Collection[bytes], now: float) -> Iterator[Missing]:
        """The nodes that should have answered too. One whose ranks others have taken over is history."""
        ranks = self.ranks()
        hosts = {beat.host for beat in self.beats()} | {goodbye.host for goodbye in self.departed.values()}
        present = {r.rank for n in self._nodes.values() if n.peer in answered for r in n.heartbeat.ranks}
        for node in (node for node in self._nodes.values() if node.peer not in answered and not node.vanished):
            own = sorted({r.rank for r in node.heartbeat.ranks if r.rank is not None} & ranks.keys() - present)
            if own or not node.heartbeat.ranks:
                yield Missing(node.heartbeat.host, tuple(own), round(now - node.heard_at, 1))
        yield from map(Missing, sorted(self._lost_hosts - hosts))

    def newly_lost(self, now: float) -> Iterator[Heartbeat]:
        for node in self._nodes.values():
            lost = now - node.heard_at > _LOST_AFTER_S and not node.warned
            if lost and any(rank.state != "exited" for rank in node.heartbeat.ranks):
                node.warned = True
                yield node.heartbeat

    def beats(self) -> list[Heartbeat]:
        return [node.heartbeat for node in self._nodes.values()]

    def parted_ranks(self) -> list[Process]:
        return [rank for goodbye in self.departed.values() for rank in goodbye.ranks]

    def ranks(self) -> dict[int, Process]:
        """A silent node's are as they last were, so they may start a capture, and are never part of one."""
        if self._ranks is None:
            self._ranks = current_ranks([*self.parted_ranks(), *(r for beat in self.beats() for r in beat.ranks)])[0]
        return self._ranks

    def position(self) -> object:
        """Changes whenever the job moves, and all the time while it is suspended: that is no stall."""
        ranks = self.ranks().values()
        if {rank.state for rank in ranks} - {"exited"} == {"stopped"}:
            return object()
        everyone = (*self.parted_ranks(), *(rank for beat in self.beats() for rank in beat.ranks))
        activity = [beat.activity for beat in self.beats() if beat.activity is not None] if len(ranks) <= 1 else []
        still = (standing_still(ranks) or object()) if self.has_no_counters() else None
        return {rank.id: rank.moves for rank in everyone if rank.ring or rank.marks}, activity, still

    def has_no_counters(self) -> bool:
        ranks = self.ranks().values()
        # A plain script that has only called the API is not known to have a rhythm.
        watched = any(rank.still_s is not None and (rank.world_size != 1 or not rank.marks) for rank in ranks)
        return watched and not any(rank.ring for rank in ranks)

    def look_complete(self, spread: bool) -> bool:
        """Whether every agent seems to have found this collector. Only a job that may be `spread` has several."""
        ranks = self.ranks()
        return bool(self._nodes or self.departed) and (not spread or expected_ranks(ranks) <= ranks.keys())

    def may_be_one_process(self) -> bool:
        return not self.ranks() and len(self._nodes) == 1

    def is_lone_process(self) -> bool:
        return any(beat.activity is not None for beat in self.beats())

    def waits(self) -> list[Wait]:
        """From counters alone. Only stacks tell an open `irecv` that holds a rank from one that does not."""
        return align(self.ranks())

    def unrecorded(self) -> int:
        return sum(beat.unrecorded for beat in self.beats())


def _as_vanished(rank: Process) -> Process:
    """Its counters are from before its end, so they would make it look behind."""
    if rank.state == "exited" or (rank.ring is not None and rank.ring.exiting):
        return replace(rank, state="exited")
    return replace(rank, state="exited", ring=None, still_s=None, vanished_s=0.0)
