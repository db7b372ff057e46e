"""Other tools' words for groups and collectives, in flightrec's."""

from collections.abc import Sequence

from flightrec.evidence.records import Group

_OPS = {
    "reducescatter": "reduce_scatter",
    "allreducebarrier": "barrier",
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "alltoall": "all_to_all",
}


def op_named(name: str) -> str:
    """From `nccl:_all_gather_base` or `_ALLGATHER_BASE`. One that is not known keeps its name."""
    bare = name.rpartition(":")[2].partition(" ")[0].lower().strip("_")[:60]
    return next((op for start, op in _OPS.items() if bare.replace("_", "").startswith(start)), bare)


def group_of(name: str, backend: str, ranks: Sequence[int], description: str = "") -> Group:
    step = ranks[1] - ranks[0] if len(ranks) > 1 else 1
    if ranks and step > 0 and list(ranks) == list(range(ranks[0], ranks[-1] + 1, step)):
        return Group(name, backend, 0, ((ranks[0], ranks[-1] + 1, step),), description)
    return Group(name, backend, 0, tuple((rank, rank + 1, 1) for rank in ranks), description)
