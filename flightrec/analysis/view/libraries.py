"""Finds, from stacks, a rank's call into a library that has no counters: MPI, XLA, bare Gloo or NCCL, or torchft."""

import re
from dataclasses import dataclass

from flightrec.analysis.view.peer_signs import is_in_jax
from flightrec.analysis.view.rank import Rank
from flightrec.evidence.records import ThreadStack

# Each gives the call's name, and the first that matches on any thread wins.
# A library's idle threads, such as Gloo's event loop, match none of them.
_NATIVE_CALLS = (
    re.compile(r"^P?(?P<op>MPI_[A-Z]\w+)"),
    re.compile(r"^xla::\w+::(?P<op>AllReduce|AllGather|AllToAll|ReduceScatter|CollectivePermute)\w*Thunk::"),
    re.compile(r"^gloo::(?P<op>allreduce|allgatherv?|alltoallv?|barrier|broadcast|gather|reduce|scatter)\b"),
    re.compile(r"^p?(?P<op>nccl(?:All\w+|Broadcast|Reduce\w*|Send|Recv|GroupEnd|CommInit\w+))"),
    re.compile(r"^(?:xla|tsl)::.*::(?P<op>WaitAtBarrier|BlockingKeyValueGet)\b"),
    re.compile(r"^gloo::transport::.*::(?P<op>waitRecv|waitSend)\b"),
)
_MPI_INTERNALS = re.compile(r"^(?:ompi_|MPIR_|MPIDI?_|opal_progress)")
_TORCHFT_CALLS = {
    "wait_quorum": "a quorum",
    "start_quorum": "a quorum",
    "should_commit": "should_commit",
}


@dataclass(frozen=True)
class LibraryCall:
    op: str
    # The thread that makes the call, which need not be the rank's own.
    tid: int
    # Gloo's threads sleep until the call is done. The others spin, or poll.
    sleeps: bool = False


def library_call(rank: Rank) -> LibraryCall | None:
    """Returns the call that the rank is in, if its stacks show one."""
    for frame in rank.frames:
        if frame.file.endswith("/torchft/manager.py") and frame.function in _TORCHFT_CALLS:
            return LibraryCall(_TORCHFT_CALLS[frame.function], rank.tid)

    threads = _threads_that_can_hold(rank)
    for pattern in _NATIVE_CALLS:
        for thread in threads:
            call = _find_call(pattern, thread)
            if call is not None:
                return call

    if any(_MPI_INTERNALS.search(frame.function) for frame in rank.native_frames):
        return LibraryCall("MPI", rank.tid)
    return None


def _threads_that_can_hold(rank: Rank) -> list[ThreadStack]:
    """XLA and Gloo run a call on threads of their own. Elsewhere, another thread's call does not hold the rank."""
    native_samples = [sample for sample in rank.process.stacks if sample.native]
    if not native_samples:
        return []
    threads = native_samples[0].threads
    if is_in_jax(rank):
        return list(threads)
    return [thread for thread in threads if thread.tid == rank.tid or _is_uncounted_gloo_worker(thread, rank)]


def _is_uncounted_gloo_worker(thread: ThreadStack, rank: Rank) -> bool:
    # Where the rank has a ring, its counters say more than this thread can.
    if rank.process.ring is not None:
        return False
    return any("ProcessGroupGloo::runLoop" in frame.function for frame in thread.frames)


def _find_call(pattern: re.Pattern[str], thread: ThreadStack) -> LibraryCall | None:
    outermost_first = [frame.function for frame in reversed(thread.frames) if frame.native]
    for function in outermost_first:
        match = pattern.search(function)
        if match is not None:
            is_gloo = any(name.startswith("gloo::") for name in outermost_first)
            return LibraryCall(match["op"], thread.tid, sleeps=is_gloo)
    return None
