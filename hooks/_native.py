"""What the kernel in native/tap.cpp asks of Python. It keeps each answer until it is told to forget."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import _signals
from ._groups import Group
from ._headroom import with_headroom
from ._ops import Op

if TYPE_CHECKING:
    from ._tap import Tap


class Kernel:
    def __init__(self, module: Any, tap: Tap, hide: Callable[[Callable[..., Any]], object]) -> None:
        self.module = module
        # The kernel uses these two itself. In a Python function a signal handler could raise, and a hazard stay.
        self.hazards, self.outwait_dump = tap.hazards, _signals.outwait_nccl_dump
        self._tap = tap
        self._ops: list[Op] = []
        self._groups: dict[int, Group] = {}  # By channel.
        self._watched: dict[int, weakref.ref[Any]] = {}
        for name in ("route", "stack", "settle"):
            hide(getattr(Kernel, name))
            setattr(self, name, with_headroom(getattr(self, name)))
        module.start(self, _signals.rearm_in_c())

    def add(self, name: str, op: Op) -> None:
        self._ops.append(op)
        self.module.add(name, len(self._ops) - 1, *op.numbers())

    def route(self, number: int, boxed: Any, tensor: Any, peer: int) -> tuple[object, ...] | None:
        try:
            if (recorder := self._tap.recorder()) is None:
                return None
            op, process_group = self._ops[number], recorder.unbox(boxed)
            device, dtype = recorder.kind_of(tensor)
            if (group := recorder.group_of(process_group, device)[0]) is None:
                return None
            index, words = group.channel(op.kind, peer)
            self._groups[index] = group
            # The kernel knows a group by its address, which is its own only while this object holds it.
            self._watched[index] = weakref.ref(process_group, self.module.forget)
            facts = (index, recorder.name(op.name), group.numbered, group.backend_name == "nccl", dtype)
            return recorder.ring.words, words, group.words, *facts
        except Exception as error:
            self._tap.fail(error)
            return None

    def stack(self) -> int:
        try:
            recorder = self._tap.recorder()
            return recorder.sites.intern(sys._getframe().f_back) if recorder else 0
        except Exception as error:
            self._tap.fail(error)
            return 0

    def settle(self, channel: int) -> None:
        try:
            if recorder := self._tap.recorder():
                recorder.settle(self._groups[channel])
        except Exception as error:
            self._tap.fail(error)

    def broke(self, what: str) -> None:
        self._tap.fail(RuntimeError(what))
