"""Finds the ranks that torch.distributed does not know (JAX's, MPI's), or numbers alike (torchft's replicas)."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from . import _failure, _identity, _presence
from . import _layout as layout
from ._patch import around

_MOST_RANKS_ACROSS_REPLICAS = 1 << 20
_LONGEST_REPLICA_NAME = 100


def join_as_launched() -> None:
    """Makes this process the rank that its launcher says it is, since it has loaded a library that communicates."""
    claim = _identity.claim(os.environ, sys.orig_argv)
    if claim is None:
        return
    rank, world_size, _ = claim
    if world_size > 1:
        _presence.join(rank, world_size)


def follow_untapped_torch(torch: Any) -> None:
    """Learns the rank from a version of torch that the tap cannot attach to."""
    dist = torch.distributed

    def on_initialized(*_: Any) -> None:
        _presence.join(dist.get_rank(), dist.get_world_size())

    _run_after(dist, "init_process_group", on_initialized)


def follow_jax(distributed: ModuleType) -> None:
    def on_initialized(state: Any, *_: Any) -> None:
        if state.num_processes > 1:
            _presence.join(state.process_id, state.num_processes)

    _run_after(distributed.State, "initialize", on_initialized)


def follow_torchft(manager: ModuleType) -> None:
    replica = _TorchftReplica()
    _run_after(manager.Manager, "__init__", replica.on_manager_made)
    process_group = sys.modules["torchft.process_group"]
    _run_after(process_group.ProcessGroupWrapper, "configure", replica.on_group_configured)


class _TorchftReplica:
    """Numbers the ranks of replica N from N times its size, as torchft does in torch's recorder."""

    def __init__(self) -> None:
        self._is_numbered_by_name = True

    def on_manager_made(self, manager: Any, *_: Any) -> None:
        name = manager._logger._replica_id.split(":")[0]
        size = manager._group_world_size
        _presence.join(manager._group_rank, size)
        ring = _presence.own().ring
        number = re.search(r"\d+$", name)
        if number and manager._replica_id:
            first_rank = int(number.group()) * size
            if first_rank < _MOST_RANKS_ACROSS_REPLICAS:
                ring.words[layout.H_FIRST_RANK] = first_rank
        ring.words[layout.H_REPLICA] = ring.add_text(name[:_LONGEST_REPLICA_NAME], essential=True)

    def on_group_configured(self, wrapper: Any, *_: Any) -> None:
        """Names the group that a quorum has formed across the replicas."""
        from . import _tap

        wraps_another_wrapper = getattr(wrapper._pg, "_pg", None) is not None
        if wraps_another_wrapper:
            return  # The inner one has been here already.

        header = _presence.own().ring.words
        members = wrapper._global_ranks or ()
        own_rank = header[layout.H_FIRST_RANK] + wrapper._group_rank
        if header[layout.H_FIRST_RANK] == layout.UNKNOWN:
            # The replica's name has no number, so its place in its first quorum stands in.
            header[layout.H_FIRST_RANK] = wrapper._rank * wrapper._group_world_size
            self._is_numbered_by_name = False
        if not (self._is_numbered_by_name and _are_plausible(members, own_rank)):
            members = ()
        _tap.name_group(wrapper._pg, f"{layout.ACROSS_REPLICAS}{wrapper._quorum_id}", members)


def _are_plausible(members: Sequence[int], own_rank: int) -> bool:
    if own_rank not in members:
        return False
    if len(set(members)) != len(members):
        return False
    return min(members) >= 0 and max(members) < _MOST_RANKS_ACROSS_REPLICAS


def _run_after(owner: Any, name: str, hook: Callable[..., None]) -> None:
    """Calls the hook, with the same positional arguments, whenever `owner.name` has returned."""

    def call_then_hook(call: Callable[[], Any], *args: Any) -> Any:
        result = call()
        try:
            hook(*args)
        except Exception as error:
            _failure.reraise_if_the_jobs(error)
            _failure.warn(error)
        return result

    around(owner, name, call_then_hook)
