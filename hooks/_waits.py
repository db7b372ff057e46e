"""Finds which calls a Work stands for, so that the compiled module can record events around a wait for it.

An asynchronous call, and every send and receive, runs on a stream that torch does not reveal. `Work.wait` makes the
caller's stream wait for it. So an event after the wait shows that the call has finished, and one before it that the
device is waiting for nothing else. A wait in C++ is not seen here.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from . import _dynamo, _signals
from ._headroom import with_headroom

# Some consecutive calls of one channel: its index, their device, the first call's number and the last one's.
CallRange = tuple[int, int, int, int]


class Waits:
    """The calls that may yet be waited for. No Work is kept alive."""

    def __init__(self, torch: Any, fail: Callable[[Exception], None]) -> None:
        self._torch = torch
        self._fail = fail
        self._is_following = False
        self._calls_by_work: weakref.WeakKeyDictionary[Any, list[CallRange]] = weakref.WeakKeyDictionary()
        self._open_batches: dict[int, dict[int, CallRange]] = {}  # The keys are a group's id, and then a channel.

    def follow(self) -> None:
        """Replaces `Work.wait`, and each method of ProcessGroup that returns a Work. A job on Gloo never needs that."""
        if self._is_following:
            return
        self._is_following = True
        _dynamo.hide(self._torch, Waits._note_call)
        _dynamo.hide(self._torch, Waits._take_calls)
        bindings = self._torch._C._distributed_c10d
        _replace(bindings.Work, "wait", _signals.native.between_events, self._take_calls)
        for name, method in list(vars(bindings.ProcessGroup).items()):
            if _returns_work(method):
                _replace(bindings.ProcessGroup, name, _signals.native.reporting_calls, self._note_call)

    def begin_batch(self, process_group: Any) -> None:
        if self._is_following:
            self._open_batches[id(process_group)] = {}

    def end_batch(self, process_group: Any, work: Any) -> None:
        """Gives the calls of a coalesced batch to the one Work that stands for them all."""
        calls_by_channel = self._open_batches.pop(id(process_group), None)
        if not calls_by_channel or work is None:
            return
        try:
            self._calls_by_work[work] = list(calls_by_channel.values())
        except Exception as error:
            self._fail(error)

    def is_yet_to_come(self, channel: int, seq: int) -> bool:
        """Returns whether the job holds a Work for that call, and has not waited for it."""
        # The references are copied, because another thread may issue a call meanwhile.
        for reference in self._calls_by_work.keyrefs():
            for own_channel, _, first_seq, last_seq in self._calls_of(reference()):
                if own_channel == channel and first_seq <= seq <= last_seq:
                    return True
        return False

    def _calls_of(self, work: Any) -> list[CallRange]:
        return [] if work is None else self._calls_by_work.get(work, [])

    def _note_call(self, process_group: Any, work: Any, channel: int, device: int, seq: int) -> None:
        try:
            batch = self._open_batches.get(id(process_group))
            if batch is not None:
                _, _, first_seq, _ = batch.get(channel, (channel, device, seq, seq))
                batch[channel] = (channel, device, first_seq, seq)
            elif work is not None:
                self._calls_by_work[work] = [(channel, device, seq, seq)]
        except Exception as error:
            self._fail(error)

    def _take_calls(self, work: Any) -> list[CallRange]:
        """Returns the calls of a Work that is waited for the first time."""
        try:
            return self._calls_by_work.pop(work, [])
        except TypeError:  # A Work of the job's own class may have no hash.
            return []


def _returns_work(method: Any) -> bool:
    """Returns whether this is a method of pybind11's, whose docstring gives Work as the result of an overload."""
    if type(method).__name__ != "instancemethod":
        return False
    signatures = [line for line in (method.__doc__ or "").splitlines() if " -> " in line]
    return any(line.endswith(("::Work", ".Work")) for line in signatures)


def _replace(owner: Any, name: str, make_replacement: Callable[..., Any], hook: Callable[..., Any]) -> None:
    method = vars(owner)[name]
    instance_method = type(method)
    if instance_method.__name__ != "instancemethod":
        return  # The job has put its own function there.
    replacement = make_replacement(method, with_headroom(hook), name, method.__doc__ or "")
    setattr(owner, name, instance_method(replacement))
