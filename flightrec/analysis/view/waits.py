"""The one answer to "what does this rank wait on?", from the counters, the backend, the stacks and the kernel.

Blame goes to the ranks that others wait for, and whose own answer does not lead to another rank.
"""

import enum
from collections.abc import Sequence
from dataclasses import dataclass

from flightrec.analysis.view import own_signs, peer_signs
from flightrec.analysis.view.job import JobView
from flightrec.analysis.view.rank import Rank
from flightrec.evidence.backends import backend_of
from flightrec.progress import Wait, absent_from, has_open_calls


class WaitsOn(enum.Enum):
    """What a rank waits on."""

    # A collective, or any other call of torch.distributed that has no counter to say which kind it is.
    COLLECTIVE = enum.auto()
    TRANSFER = enum.auto()
    # Its GPU, on which a collective may still be open.
    DEVICE = enum.auto()
    STORE = enum.auto()
    LOCK = enum.auto()
    CHILD = enum.auto()
    OUTSIDE_IO = enum.auto()
    # It is stopped, has exited, or keeps the GIL.
    NOTHING = enum.auto()
    UNKNOWN = enum.auto()


class KnownFrom(enum.Enum):
    """How that is known."""

    COUNTERS = enum.auto()
    # The backend itself says that the rank waits for a call.
    BACKEND = enum.auto()
    # The rank gave up waiting, with a timeout or the loss of a peer.
    ERROR = enum.auto()
    STACK = enum.auto()
    KERNEL = enum.auto()
    # Nothing shows it, and nothing rules it out.
    NOT_KNOWN = enum.auto()


@dataclass(frozen=True)
class RankWait:
    """What one rank waits on."""

    on: WaitsOn
    known_from: KnownFrom
    # The open calls that hold it. Only counters can name them.
    calls: Sequence[Wait] = ()

    @property
    def leads_to(self) -> frozenset[int]:
        """The ranks that it is known to wait for."""
        return absent_from(self.calls)

    @property
    def is_for_peers(self) -> bool:
        """Whether it may be held by other ranks, named or not. Such a rank is never the root of the waiting."""
        return self.on in (WaitsOn.COLLECTIVE, WaitsOn.TRANSFER, WaitsOn.DEVICE)


def wait_of(job: JobView, rank: Rank) -> RankWait:
    """Returns what the rank waits on. A reason of its own comes first, since its open calls then do not hold it."""
    wait = own_wait(rank) or wait_in_call(job, rank)
    if wait is not None:
        return wait
    if _may_wait_for_collective_on_device(rank):
        return RankWait(WaitsOn.DEVICE, KnownFrom.STACK)
    if _may_wait_for_unrecorded_peer(job, rank):
        return RankWait(WaitsOn.TRANSFER, KnownFrom.NOT_KNOWN)
    if peer_signs.is_in_store(rank):
        return RankWait(WaitsOn.STORE, KnownFrom.STACK)
    return RankWait(WaitsOn.UNKNOWN, KnownFrom.NOT_KNOWN)


def wait_in_call(job: JobView, rank: Rank) -> RankWait | None:
    """Returns the rank's wait in a collective or a transfer, whatever else may hold it too."""
    calls = job.waits.get(rank.number)
    if calls:
        has_collective = any(call.is_collective for call in calls)
        on = WaitsOn.COLLECTIVE if has_collective else WaitsOn.TRANSFER
        return RankWait(on, KnownFrom.COUNTERS, calls)
    if rank.process.queued:
        return RankWait(WaitsOn.COLLECTIVE, KnownFrom.BACKEND)
    if rank.gave_up:
        return RankWait(WaitsOn.COLLECTIVE, KnownFrom.ERROR)
    # It may wait in something that has no counter: making a group, or a call that the tap missed.
    if peer_signs.is_in_torch_distributed(rank):
        return RankWait(WaitsOn.COLLECTIVE, KnownFrom.STACK)
    return None


def own_wait(rank: Rank) -> RankWait | None:
    """Returns what holds the rank, if it is certain to be something other than its peers."""
    if rank.gave_up:
        return None
    if rank.is_halted:
        return RankWait(WaitsOn.NOTHING, KnownFrom.KERNEL)
    if rank.threads.mutex_cycle:
        return RankWait(WaitsOn.LOCK, KnownFrom.KERNEL)

    # A backend has sockets, files and locks of its own, so the signs below mean nothing inside one.
    if peer_signs.is_in_torch_distributed(rank) or _may_wait_for_collective_on_device(rank):
        return None
    if own_signs.holds_gil(rank):
        return RankWait(WaitsOn.NOTHING, KnownFrom.STACK)
    if own_signs.waits_for_file_lock(rank):
        return RankWait(WaitsOn.LOCK, KnownFrom.KERNEL)
    if own_signs.waits_on_socket(rank) or own_signs.waits_on_file(rank):
        return RankWait(WaitsOn.OUTSIDE_IO, KnownFrom.KERNEL)
    if own_signs.awaited_loader_worker(rank) or own_signs.waits_for_unseen_loader(rank):
        return RankWait(WaitsOn.CHILD, KnownFrom.STACK)
    return None


def has_own_reason(rank: Rank) -> bool:
    """Returns whether something other than its peers is certain to be holding the rank."""
    return own_wait(rank) is not None


def _may_wait_for_collective_on_device(rank: Rank) -> bool:
    """Returns whether it waits for its GPU, and nothing shows that its collectives there have completed."""
    for channel in rank.channels:
        if has_open_calls(channel) and backend_of(channel.group).may_run_on_device:
            return peer_signs.is_synchronizing_device(rank)
    return False


def _may_wait_for_unrecorded_peer(job: JobView, rank: Rank) -> bool:
    """Returns whether it has no stack, and exchanges with a peer that has no counters to compare with."""
    if rank.frames:
        return False
    return any(channel.peer in job.unrecorded for channel in rank.channels)
