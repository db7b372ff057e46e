"""Waiting in a library that has no counters, as stacks show it."""

import re
from dataclasses import dataclass

from flightrec.analysis.rank import Rank
from flightrec.evidence.records import ThreadStack

# Each gives the call's name. A library's idle threads, such as Gloo's event loop, match none of them.
_NATIVE = (
    re.compile(r"^P?(?P<op>MPI_[A-Z]\w+)"),
    re.compile(r"^xla::\w+::(?P<op>AllReduce|AllGather|AllToAll|ReduceScatter|CollectivePermute)\w*Thunk::"),
    re.compile(r"^gloo::(?P<op>allreduce|allgatherv?|alltoallv?|barrier|broadcast|gather|reduce|scatter)\b"),
    re.compile(r"^p?(?P<op>nccl(?:All\w+|Broadcast|Reduce\w*|Send|Recv|GroupEnd|CommInit\w+))"),
    re.compile(r"^(?:xla|tsl)::.*::(?P<op>WaitAtBarrier|BlockingKeyValueGet)\b"),
    re.compile(r"^gloo::transport::.*::(?P<op>waitRecv|waitSend)\b"),
)
_INSIDE_MPI = re.compile(r"^(?:ompi_|MPIR_|MPIDI?_|opal_progress)")
_TORCHFT = {"wait_quorum": "a quorum", "start_quorum": "a quorum", "should_commit": "should_commit"}


@dataclass(frozen=True)
class Inside:
    op: str
    tid: int
    sleeps: bool = False  # Until the call is done. The others spin, or poll.


def inside_a_library(rank: Rank) -> Inside | None:
    for frame in rank.frames:
        if frame.file.endswith("/torchft/manager.py") and frame.function in _TORCHFT:
            return Inside(_TORCHFT[frame.function], rank.tid)
    look = next((look for look in rank.process.stacks if look.native), None)
    # XLA and Gloo run a call on threads of their own. Elsewhere, another thread's call does not hold this one.
    threads = [t for t in (look.threads if look else ()) if t.tid == rank.tid or rank.is_in_jax or _works(t, rank)]
    for pattern in _NATIVE:
        for thread in threads:
            names = [frame.function for frame in reversed(thread.frames) if frame.native]
            if match := next(filter(None, map(pattern.search, names)), None):
                return Inside(match["op"], thread.tid, any(name.startswith("gloo::") for name in names))
    return Inside("MPI", rank.tid) if any(_INSIDE_MPI.search(f.function) for f in rank.native_frames) else None


def _works(thread: ThreadStack, rank: Rank) -> bool:
    """For torch's Gloo, in a rank whose counters do not say so better."""
    return rank.process.ring is None and any("ProcessGroupGloo::runLoop" in f.function for f in thread.frames)
