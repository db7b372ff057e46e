"""Plays ranks whose calls run on devices, until nothing can move.

A CPU queues its program's steps and runs ahead, until it reads a result or its queue is full. Its stream takes the
steps in order. A call that the stream reaches goes to one of the backend's queues, which also run in order: one for
each group, and one for each pair of peers. A call finishes once its peers have begun theirs.
"""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from typing import NamedTuple

from flightrec.evidence.records import Group

# A send or a root's broadcast of up to this many elements fits a buffer, and finishes before its peers begin.
SMALL = 8
LARGE = 1 << 20


class Key(NamedTuple):
    """One channel of a rank."""

    group: Group
    kind: str = "collective"
    peer: int | None = None


@dataclass(frozen=True)
class Op:
    key: Key
    line: int
    name: str = "all_reduce"
    elements: int = LARGE


@dataclass(frozen=True)
class Issue:
    """Issues one call, or a batch of them. Unless it blocks, the stream goes on until a `Join`."""

    ops: tuple[Op, ...]
    blocks: bool = True
    is_batch: bool = False


@dataclass(frozen=True)
class Join:
    """Makes the stream wait for every call that it has reached."""


@dataclass(frozen=True)
class Read:
    """Makes the CPU wait for its stream."""


@dataclass(frozen=True)
class EndlessKernel:
    pass


@dataclass(frozen=True)
class BlockedCpu:
    pass


@dataclass(eq=False)
class Launch:
    """An `Issue` that a rank has made."""

    issue: Issue
    seqs: tuple[int, ...]
    is_finished: bool = False

    def calls(self):
        return zip(self.issue.ops, self.seqs, strict=True)


@dataclass
class Network:
    # Each of these is a group and the number of a collective that never finishes.
    dead_calls: set = field(default_factory=set)
    # As with `device_id`, a group has one queue for all its peers.
    shares_queues: bool = False


class SimulatedRank:
    def __init__(self, number, program, queue_size):
        self.number = number
        self.launches = []
        self.entered = Counter()
        self.started = Counter()
        self.completed = Counter()
        # The op of each call that has begun, by its channel and its number.
        self.begun = {}
        self._program = deque(program)
        self._queue_size = queue_size
        self._stream = deque()
        self._backend_queues = defaultdict(deque)
        self._awaited = []

    @property
    def next_step(self):
        """What the CPU is held at. A program that has ended waits for its device, and then idles."""
        if self._program:
            return self._program[0]
        return BlockedCpu() if self.has_ended else Read()

    @property
    def has_ended(self):
        return not self._program and not self._stream and not any(self._backend_queues.values())

    @property
    def is_at_a_join(self):
        return bool(self._stream) and isinstance(self._stream[0], Join)

    @property
    def open_calls(self):
        """The channel and number of each call that has begun and not finished."""
        heads = [queue[0] for queue in self._backend_queues.values() if queue]
        return {(op.key, seq) for launch in heads for op, seq in launch.calls()}

    def advance(self, ranks, network):
        """Makes all the moves that it can make now. Returns whether there were any."""
        moves = [self._run_cpu(), self._run_stream(network), self._run_backend(ranks, network)]
        return any(moves)

    def _run_cpu(self):
        has_moved = False
        while self._program and not self._is_cpu_held():
            step = self._program.popleft()
            if isinstance(step, Issue):
                self._stream.append(self._launch(step))
                if step.blocks:
                    self._stream.append(self.launches[-1:])
            elif not isinstance(step, Read):
                self._stream.append(step)
            has_moved = True
        return has_moved

    def _is_cpu_held(self):
        step = self.next_step
        if isinstance(step, Read):
            return bool(self._stream)
        return isinstance(step, BlockedCpu) or len(self._stream) >= self._queue_size

    def _launch(self, issue):
        seqs = []
        for op in issue.ops:
            self.entered[op.key] += 1
            seqs.append(self.entered[op.key])
        self.launches.append(Launch(issue, tuple(seqs)))
        return self.launches[-1]

    def _run_stream(self, network):
        has_moved = False
        while self._stream and not self._is_stream_held():
            entry = self._stream.popleft()
            if isinstance(entry, Launch):
                self._reach(entry, network)
            has_moved = True
        return has_moved

    def _is_stream_held(self):
        entry = self._stream[0]
        if isinstance(entry, Launch):
            return False
        if isinstance(entry, EndlessKernel):
            return True
        awaited = self._awaited if isinstance(entry, Join) else entry
        return not all(launch.is_finished for launch in awaited)

    def _reach(self, launch, network):
        for op, seq in launch.calls():
            self.started[op.key] = seq
        key = launch.issue.ops[0].key
        peer = None if launch.issue.is_batch or network.shares_queues else key.peer
        self._backend_queues[key.group, peer].append(launch)
        self._awaited = [each for each in self._awaited if not each.is_finished]
        self._awaited.append(launch)

    def _run_backend(self, ranks, network):
        has_moved = False
        for queue in self._backend_queues.values():
            if not queue:
                continue
            launch = queue[0]
            for op, seq in launch.calls():
                has_moved |= (op.key, seq) not in self.begun
                self.begun[op.key, seq] = op
            if all(self._can_finish(op, seq, ranks, network) for op, seq in launch.calls()):
                self._finish(queue.popleft())
                has_moved = True
        return has_moved

    def _finish(self, launch):
        launch.is_finished = True
        for op, seq in launch.calls():
            self.completed[op.key] = seq

    def _can_finish(self, op, seq, ranks, network):
        key = op.key
        is_root = op.name == "broadcast" and self.number == key.group.ranks()[0]
        if op.elements <= SMALL and (is_root or key.kind == "send"):
            return True

        if key.kind == "collective":
            if (key.group, seq) in network.dead_calls:
                return False
            sides = [ranks[number].begun.get((key, seq)) for number in key.group.ranks()]
            return all(side and (side.name, side.elements) == (op.name, op.elements) for side in sides)

        other_kind = "recv" if key.kind == "send" else "send"
        other_side = ranks[key.peer].begun.get((Key(key.group, other_kind, self.number), seq))
        return other_side is not None and other_side.elements == op.elements


def play(programs, network, queue_size):
    """Returns the ranks as they stand once nothing moves. `programs` has one for each rank."""
    ranks = [SimulatedRank(number, program, queue_size) for number, program in enumerate(programs)]
    has_moved = True
    while has_moved:
        moves = [rank.advance(ranks, network) for rank in ranks]
        has_moved = any(moves)
    return ranks
