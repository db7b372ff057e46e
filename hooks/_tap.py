"""The tap: a kernel in torch's dispatcher on every c10d op, which records the call and passes it on.

The dispatcher is the one place that every caller goes through. DDP's reducer and compiled code
never call `torch.distributed`'s Python functions.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from . import _builds, _failure, _signals
from ._headroom import descend, with_headroom
from ._native import Kernel
from ._ops import Op
from ._patch import around
from ._recorder import Recorder
from ._setup import place_in

Function = Callable[..., Any]

_BACKEND_CALLS = (
    "_allgather_base",
    "_reduce_scatter_base",
    "allgather",
    "allgather_coalesced",
    "allreduce",
    "allreduce_coalesced",
    "alltoall",
    "alltoall_base",
    "barrier",
    "broadcast",
    "gather",
    "recv",
    "reduce",
    "reduce_scatter",
    "scatter",
    "send",
)

_taps: list[Tap] = []  # A tap that is collected takes its kernels with it.


def attach(torch: Any) -> None:
    if hasattr(torch, "distributed") and torch.distributed.is_available():
        _taps.append(Tap(torch))


def name_group(process_group: Any, name: str, members: Sequence[int]) -> None:
    """For one that was made without torch.distributed."""
    for tap in _taps:
        tap.name_group(process_group, name, members)


class Tap:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._on = False
        self._recorder: Recorder | None = None  # Made with the first group: a launcher needs no ring.
        self._inherited = False
        # One item for each call in flight that may change the maps inside torch's recorders.
        self.hazards: list[None] = []
        self._library = torch.library.Library("c10d", "IMPL")
        self._native = _builds.load(torch)
        self._hidden_from_dynamo(descend)
        self._safely = with_headroom(self._run_hook)
        self._register_kernels()
        self._wrap_what_bypasses_the_dispatcher()
        os.register_at_fork(after_in_child=self._forked)
        self._on = True

    def name_group(self, process_group: Any, name: str, members: Sequence[int]) -> None:
        self._safely(lambda: (self._recorder or self._start()).groups.named(process_group, name, members))

    def recorder(self) -> Recorder | None:
        return self._recorder or self._start() if self._on and not self._inherited else None

    def _register_kernels(self) -> None:
        torch = self._torch
        native = self._native and Kernel(self._native, self, self._hidden_from_dynamo)
        for name in torch._C._dispatch_get_all_op_names():
            namespace, _, rest = name.partition("::")
            if namespace != "c10d":
                continue
            packet, _, overload_name = rest.partition(".")
            overload = getattr(getattr(torch.ops.c10d, packet), overload_name or "default")
            op = Op(overload._schema)
            if op.group_at is not None and native:
                native.add(rest, op)
            elif op.group_at is not None:
                self._library.impl(rest, self._kernel(op, op.group_at, overload), "BackendSelect", with_keyset=True)

    def _kernel(self, op: Op, group_at: int, overload: Any) -> Function:
        core = self._torch._C
        below = core._dispatch_keyset_full_after(core.DispatchKey.BackendSelect)
        redispatch = overload._handle.redispatch_boxed
        hazards, outwait_dump = self.hazards, _signals.outwait_nccl_dump

        def record_and_redispatch(keyset: Any, *args: Any, **kwargs: Any) -> Any:
            entry = None
            if self._on and not self._inherited:
                try:
                    recorder = self._recorder or self._start()
                    entry = recorder.enter(op, args[group_at], args, sys._getframe().f_back)
                except Exception as error:
                    self.fail(error)
            if entry is None:
                return redispatch(keyset & below, *args, **kwargs)
            raised, hazard = True, entry[-1]
            if hazard:
                hazards.append(None)
            try:
                if hazard:
                    outwait_dump()
                # The Work passes through untouched: NCCL's may be null, and then any call on it segfaults.
                result = redispatch(keyset & below, *args, **kwargs)
                raised = False
                return result
            finally:
                if hazard:
                    hazards.pop()
                try:
                    recorder.leave(op, entry, raised=raised)
                except Exception as error:
                    self.fail(error)

        return with_headroom(self._hidden_from_dynamo(record_and_redispatch))

    def _wrap_what_bypasses_the_dispatcher(self) -> None:
        c10d, native = self._torch.distributed.distributed_c10d, self._torch._C._distributed_c10d
        self._wrap(c10d, "_new_process_group_helper", self._group_created, before=self._making_group)
        self._wrap(c10d, "init_process_group", before=self._joining)
        self._torch.distributed.init_process_group = c10d.init_process_group
        self._wrap(native.ProcessGroup, "_start_coalescing", functools.partial(self._batch, True))
        self._wrap(native.ProcessGroup, "_end_coalescing", functools.partial(self._batch, False))
        for name in ("split_group", "merge_remote_group"):
            self._wrap(native.ProcessGroup, name)
        for name in ("ProcessGroupGloo", "ProcessGroupNCCL"):
            if hasattr(native, name):
                self._wrap(getattr(native, name), "__init__")
        # A first call that is made on a backend itself changes the recorders' maps too.
        for name in _BACKEND_CALLS if hasattr(native, "Backend") else ():
            self._wrap(native.Backend, name)
        if hasattr(native, "ProcessGroupMPI"):
            around(native.ProcessGroupMPI, "create", _signals.standing_aside)

    def _wrap(self, owner: Any, name: str, afterwards: Function | None = None, before: Function | None = None) -> None:
        """Makes a function that sets up communicators a hazard while it runs, and puts hooks around it."""
        original = getattr(owner, name, None)
        if original is None:
            return

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            hazards, raised = self.hazards, True
            recorder = before and self._safely(before, args, kwargs)
            hazards.append(None)
            try:
                _signals.outwait_nccl_dump()
                result = original(*args, **kwargs)
                raised = False
            finally:
                hazards.pop()
                if recorder:
                    self._safely(recorder.end_set_up, raised=raised)
            if afterwards is not None:
                self._safely(afterwards, result, (*args, *kwargs.values()))
            return result

        # Only its own frame: what it calls is the job's, for Dynamo to treat as it always did.
        setattr(owner, name, self._hidden_from_dynamo(wrapper, callees=False))
        self._hidden_from_dynamo(Tap._run_hook)

    def _run_hook(self, hook: Function, *args: Any, **kwargs: Any) -> Any:
        try:
            return hook(*args, **kwargs) if self._on else None
        except Exception as error:
            self.fail(error)
            return None

    def _joining(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Recorder | None:
        place = place_in(args, kwargs)
        if place is None or self._torch.distributed.is_initialized():
            return None
        self._inherited = False
        recorder = self._recorder or self._start()
        recorder.groups.become(*place)
        recorder.begin_set_up("init_process_group", "", range(place[1]), sys._getframe())
        return recorder

    def _making_group(self, args: tuple[Any, ...], _: dict[str, Any]) -> Recorder | None:
        """The arguments are the group's size, this rank's place in it, its members, backend, store and name."""
        if self._recorder is None or len(args) < 6 or args[1] is None or not args[2]:
            return None  # No member, or the default group, which `_joining` has.
        self._recorder.begin_set_up("new_group", str(args[5]), list(args[2]), sys._getframe())
        return self._recorder

    def _group_created(self, result: Any, args: tuple[Any, ...]) -> None:
        process_group = result[0]
        if not isinstance(process_group, self._torch._C._distributed_c10d.ProcessGroup):
            return  # This rank is not a member.
        self._inherited = False
        (self._recorder or self._start()).groups.created(process_group, members=args[2])

    def _batch(self, begun: bool, _: Any, args: tuple[Any, ...]) -> None:
        if self._recorder is not None:
            self._recorder.mark_batch(args[0], self._torch.device(args[1]), begun=begun)

    def _hidden_from_dynamo(self, function: Function, *, callees: bool = True) -> Function:
        """After a graph break Dynamo compiles whatever Python runs next, which would add our frames."""
        frames = self._torch._C._dynamo.eval_frame
        if hasattr(frames, "set_code_exec_strategy"):
            skip, default = frames._FrameAction.SKIP, frames._FrameAction.DEFAULT
            strategy = frames._FrameExecStrategy(skip, skip if callees else default)
            frames.set_code_exec_strategy(function.__code__, strategy)
        else:  # Before torch 2.7.
            frames.skip_code(function.__code__)
        return function

    def _start(self) -> Recorder:
        self._recorder = Recorder(self._torch, self.hazards, self.fail, self._native)
        return self._recorder

    def _forked(self) -> None:
        """A child never writes its parent's ring, and is a rank only once it makes a group of its own."""
        self._inherited = self._inherited or self._recorder is not None
        self._recorder = None
        if self._native is not None:
            self._native.forget()

    def fail(self, error: Exception) -> None:
        _failure.reraise_if_the_jobs(error)
        # Off for good, and marked so: with one call unrecorded the rank would look behind.
        was_on, self._on = self._on, False
        if self._native is not None:
            self._native.stop()
        if self._recorder is not None:
            self._recorder.turn_off()
        if was_on:
            _failure.warn(error)
