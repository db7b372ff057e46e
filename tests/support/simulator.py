"""A tensor x data x pipeline job with one injected fault, run until nothing can move."""

import itertools
from collections import Counter
from dataclasses import dataclass

from evidence_builder import IN_ALL_REDUCE, at, group, rank
from msgspec.structs import replace

from flightrec.evidence.records import Call, Channel, Operands, Ring

STEPS = 6


@dataclass(frozen=True)
class Op:
    group: object
    kind: str
    line: int
    peer: int | None = None
    numel: int = 8


@dataclass(frozen=True)
class Job:
    tensor: int
    data: int
    stages: int
    fault: str  # stuck, resized, skipped or extra.
    faulty: int  # A place in the grid, and not a rank's number.
    step: int
    which: int  # Of the step's tensor-parallel calls.

    @property
    def size(self):
        return self.tensor * self.data * self.stages


def simulate(job, numbers=None):
    """Each rank's process. `numbers` gives the rank at each place in the grid."""
    places = list(itertools.product(range(job.stages), range(job.data), range(job.tensor)))
    number = dict(zip(places, numbers or range(job.size), strict=True))
    programs = {number[place]: _program(job, place, number, place == places[job.faulty]) for place in places}
    issued = {r: [] for r in programs}  # (op, seq)
    counts, done = {r: Counter() for r in programs}, dict.fromkeys(programs, 0)

    def completes(r):
        op, seq = issued[r][-1]
        if op.kind != "collective":
            return counts[op.peer][op.group, "recv" if op.kind == "send" else "send", r] >= seq
        theirs = [[o.numel for o, s in issued[m] if (o.group, s) == (op.group, seq)] for m in op.group.ranks()]
        return all(numels == [op.numel] for numels in theirs)

    moved = True
    while moved:
        moved = False
        for r, program in programs.items():
            if done[r] == len(issued[r]) < len(program):
                op = program[done[r]]
                counts[r][op.group, op.kind, op.peer] += 1
                issued[r].append((op, counts[r][op.group, op.kind, op.peer]))
                moved = True
            if done[r] < len(issued[r]) and completes(r):
                done[r], moved = done[r] + 1, True
    return [_process(r, job.size, issued[r], counts[r], waiting=done[r] < len(issued[r])) for r in programs]


def _program(job, place, number, faulty):
    stage, replica, shard = place
    tensor = group([number[stage, replica, t] for t in range(job.tensor)], f"tensor{stage}{replica}")
    data = group([number[stage, d, shard] for d in range(job.data)], f"data{stage}{shard}")
    pipe = group([number[s, replica, shard] for s in range(job.stages)], f"pipe{replica}{shard}")

    def transfer(kind, other, line):
        return [Op(pipe, kind, line, number[other, replica, shard])] if 0 <= other < job.stages else []

    program = []
    for step in range(STEPS):
        layers = [Op(tensor, "collective", line) for line in (11, 12, 13)]
        ops = [*transfer("recv", stage - 1, 1), *layers[:2], *transfer("send", stage + 1, 2)]
        ops += [*transfer("recv", stage + 1, 3), layers[2], *transfer("send", stage - 1, 4), Op(data, "collective", 5)]
        if faulty and step == job.step:
            here = ops.index(layers[job.which])
            if job.fault == "stuck":
                return program + ops[:here]
            instead = {"resized": [Op(tensor, "collective", 11 + job.which, numel=9)], "skipped": []}
            ops[here : here + 1] = instead.get(job.fault, [Op(tensor, "collective", 19), ops[here]])
        program += ops
    return program


def _process(number, size, issued, counts, *, waiting):
    keys, last = list(counts), issued[-1][0] if issued else None
    channels = []
    for key in keys:
        still_open = waiting and key == (last.group, last.kind, last.peer)
        completed = counts[key] - still_open if key[1] == "collective" else None
        channels.append(Channel(key[0], key[1], counts[key], key[2], completed, 0.1))
    calls = tuple(
        Call(
            keys.index((op.group, op.kind, op.peer)),
            seq,
            "all_reduce" if op.kind == "collective" else op.kind,
            stack=op.line,
            operands=Operands("float32", 1, input_shapes=((op.numel,),)),
        )
        for op, seq in issued
    )
    inside = {line: replace(IN_ALL_REDUCE, function="send" if line < 5 else "all_reduce") for line in range(20)}
    ring = Ring(tuple(channels), calls=calls, stacks=tuple(at(line, inside[line]) for line in range(20)))
    return replace(rank(number, size=size, frames=at(last.line, inside[last.line]) if waiting else at(99)), ring=ring)
