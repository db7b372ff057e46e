"""Tells from stacks alone which ranks wait, for jobs whose counters are silent or missing."""

from flightrec.analysis.view import peer_signs
from flightrec.analysis.view.libraries import library_call
from flightrec.analysis.view.rank import Rank
from flightrec.analysis.view.waits import has_own_reason
from flightrec.progress import STILL_S


def split_by_stacks(ranks: list[Rank]) -> tuple[list[Rank], list[Rank]]:
    """Returns the ranks that wait for their peers, and the others."""
    seen_waiting = {rank for rank in ranks if _is_seen_waiting(rank)}
    waiting_stacks = {rank.frames for rank in seen_waiting}

    waiters = []
    others = []
    for rank in ranks:
        # Without native frames, being on the same line as a waiter is the best sign of being one.
        looks_like_a_waiter = rank.frames in waiting_stacks and not rank.native_frames and not rank.is_halted
        if rank in seen_waiting or looks_like_a_waiter:
            waiters.append(rank)
        else:
            others.append(rank)
    return waiters, others


def op_on_stack(rank: Rank) -> str:
    """Returns the name of the call that a waiter's stack shows."""
    if not peer_signs.is_in_torch_distributed(rank):
        call = library_call(rank)
        if call is not None:
            return call.op
    return peer_signs.torch_distributed_function(rank) or "a collective"


def left_its_call(rank: Rank) -> bool:
    """Returns whether the rank got out of a call while it was sampled, which a stuck rank cannot."""
    still_s = rank.process.still_s
    if still_s is not None and still_s < STILL_S:
        return True

    # Waking up shows progress only in a thread that sleeps until its call is done, as Gloo's do.
    call = library_call(rank)
    if call is not None and not peer_signs.is_in_torch_distributed(rank):
        return call.sleeps and any(thread.woke for thread in rank.process.threads if thread.tid == call.tid)
    if rank.thread is None or rank.thread.woke == 0:
        return False
    return not _polls(rank)


def _polls(rank: Rank) -> bool:
    if peer_signs.is_synchronizing_device(rank) or peer_signs.is_in_store(rank):
        return True
    return any("NCCL" in frame.function for frame in rank.native_frames)


def _is_seen_waiting(rank: Rank) -> bool:
    if rank.is_halted:
        return False
    call = library_call(rank)
    is_on_another_thread = call is not None and call.tid != rank.tid

    # A rank whose stack changes may still be polling the thread that makes its call.
    if rank.stack_changes and not is_on_another_thread:
        return False
    if peer_signs.is_in_torch_distributed(rank) or peer_signs.is_synchronizing_device(rank):
        return True

    is_held_elsewhere = is_on_another_thread and not peer_signs.is_in_jax(rank) and has_own_reason(rank)
    return call is not None and not is_held_elsewhere
