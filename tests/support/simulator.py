"""Plays a tensor x data x pipeline job with one injected fault, until nothing can move."""

import itertools
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from evidence_builder import IN_ALL_REDUCE, at, group, rank
from msgspec.structs import replace

from flightrec.evidence.records import Call, Channel, Group, Operands, Ring

STEPS = 6
FAULTS = ("stuck", "resized", "skipped", "extra")

# These are the lines of the made-up train.py. Each is also the index of its stack in the ring.
_RECEIVE_ACTIVATIONS = 1
_SEND_ACTIVATIONS = 2
_RECEIVE_GRADIENTS = 3
_SEND_GRADIENTS = 4
_AVERAGE_GRADIENTS = 5
_LAYERS = (11, 12, 13)
_EXTRA_CALL = 19
_OUTSIDE_ANY_CALL = 99

_ELEMENTS = 8


@dataclass(frozen=True)
class Job:
    """The sizes of the job's three dimensions, and its fault."""

    tensor: int
    data: int
    stages: int
    # One of FAULTS.
    fault: str
    # An index into the places of the grid, and not a rank's number.
    faulty: int
    step: int
    # An index into the step's tensor-parallel calls.
    which: int

    @property
    def size(self):
        return self.tensor * self.data * self.stages


class _Place(NamedTuple):
    stage: int
    replica: int
    shard: int


class _ChannelKey(NamedTuple):
    group: Group
    kind: str
    peer: int | None = None


@dataclass(frozen=True)
class _Op:
    channel: _ChannelKey
    line: int
    elements: int = _ELEMENTS


class _Issued(NamedTuple):
    op: _Op
    seq: int


def simulate(job, numbers=None):
    """Returns each rank's process. `numbers` gives the rank at each place of the grid."""
    coordinates = itertools.product(range(job.stages), range(job.data), range(job.tensor))
    places = [_Place(*each) for each in coordinates]
    rank_at = dict(zip(places, numbers or range(job.size), strict=True))

    ranks = {}
    for place, number in rank_at.items():
        step = _one_step(job, place, rank_at)
        is_faulty = place == places[job.faulty]
        program = _with_fault(job, step) if is_faulty else step * STEPS
        ranks[number] = _Rank(number, program)

    has_moved = True
    while has_moved:
        moves = [each.advance(ranks) for each in ranks.values()]
        has_moved = any(moves)
    return [each.as_process(job.size) for each in ranks.values()]


def _one_step(job, place, rank_at):
    """Returns the calls that the rank at that place issues in each step."""
    stage, replica, shard = place
    shards = [rank_at[stage, replica, each] for each in range(job.tensor)]
    replicas = [rank_at[stage, each, shard] for each in range(job.data)]
    stages = [rank_at[each, replica, shard] for each in range(job.stages)]

    tensor = _ChannelKey(group(shards, f"tensor{stage}{replica}"), "collective")
    data = _ChannelKey(group(replicas, f"data{stage}{shard}"), "collective")
    pipe = group(stages, f"pipe{replica}{shard}")

    def transfer(kind, other_stage, line):
        if not 0 <= other_stage < job.stages:
            return []
        return [_Op(_ChannelKey(pipe, kind, peer=stages[other_stage]), line)]

    first_layer, second_layer, backward = (_Op(tensor, line) for line in _LAYERS)
    return [
        *transfer("recv", stage - 1, _RECEIVE_ACTIVATIONS),
        first_layer,
        second_layer,
        *transfer("send", stage + 1, _SEND_ACTIVATIONS),
        *transfer("recv", stage + 1, _RECEIVE_GRADIENTS),
        backward,
        *transfer("send", stage - 1, _SEND_GRADIENTS),
        _Op(data, _AVERAGE_GRADIENTS),
    ]


def _with_fault(job, step):
    """Returns the faulty rank's whole program."""
    program = step * STEPS
    lines = [op.line for op in step]
    position = job.step * len(step) + lines.index(_LAYERS[job.which])
    op = program[position]

    if job.fault == "stuck":
        del program[position:]
    elif job.fault == "resized":
        program[position] = _Op(op.channel, op.line, elements=_ELEMENTS + 1)
    elif job.fault == "skipped":
        del program[position]
    else:
        program.insert(position, _Op(op.channel, _EXTRA_CALL))
    return program


class _Rank:
    """A rank that issues the calls of its program, and waits for each to complete."""

    def __init__(self, number, program):
        self._number = number
        self._program = program
        self._issued = []
        self._is_waiting = False
        self.counts = Counter()
        # The size of each call, by its channel and its number.
        self.elements = {}

    def advance(self, ranks):
        """Issues a call, or completes one, if it can. Returns whether it did."""
        if self._is_waiting:
            self._is_waiting = not self._can_complete(ranks)
            return not self._is_waiting
        if len(self._issued) == len(self._program):
            return False

        op = self._program[len(self._issued)]
        self.counts[op.channel] += 1
        seq = self.counts[op.channel]
        self.elements[op.channel, seq] = op.elements
        self._issued.append(_Issued(op, seq))
        self._is_waiting = True
        return True

    def as_process(self, world_size):
        keys = list(self.counts)
        ring = Ring(
            channels=tuple(self._as_channel(key) for key in keys),
            calls=tuple(_as_call(issued, keys) for issued in self._issued),
            stacks=tuple(_stack_at(line) for line in range(_EXTRA_CALL + 1)),
        )
        frames = _stack_at(self._issued[-1].op.line) if self._is_waiting else at(_OUTSIDE_ANY_CALL)
        return replace(rank(self._number, size=world_size, frames=frames), ring=ring)

    def _can_complete(self, ranks):
        op, seq = self._issued[-1]
        channel = op.channel
        if channel.kind == "collective":
            members = [ranks[number] for number in channel.group.ranks()]
            return all(member.elements.get((channel, seq)) == op.elements for member in members)

        other_kind = "recv" if channel.kind == "send" else "send"
        other_side = _ChannelKey(channel.group, other_kind, peer=self._number)
        return ranks[channel.peer].counts[other_side] >= seq

    def _as_channel(self, key):
        entered = self.counts[key]
        completed = None
        if key.kind == "collective":
            is_open = self._is_waiting and self._issued[-1].op.channel == key
            completed = entered - 1 if is_open else entered
        return Channel(key.group, key.kind, entered, peer=key.peer, completed=completed, completed_age_s=0.1)


def _as_call(issued, channel_keys):
    op = issued.op
    return Call(
        channel=channel_keys.index(op.channel),
        seq=issued.seq,
        op="all_reduce" if op.channel.kind == "collective" else op.channel.kind,
        stack=op.line,
        operands=Operands(dtype="float32", inputs=1, input_shapes=((op.elements,),)),
    )


def _stack_at(line):
    function = "send" if line <= _SEND_GRADIENTS else "all_reduce"
    return at(line, replace(IN_ALL_REDUCE, function=function))
