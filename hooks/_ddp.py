"""Records events around DDP's wait for its buckets, which happens in C++.

DDP waits in a callback that it queues for the end of the backward pass, once it has issued its last bucket. Autograd
runs such callbacks in order, on the streams of the caller of `backward()`. So one that is queued before the pass's
first collective runs before that wait, and one that this callback queues runs after it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from . import _dynamo, _signals
from . import _layout as layout
from ._groups import Group
from ._headroom import with_headroom
from ._waits import Waits


class _CallsBefore(NamedTuple):
    """How many collectives a group had entered when the pass came to its first."""

    group: Group
    entered: int


class DdpWaits:
    """Follows the groups that DDP reduces on."""

    def __init__(self, torch: Any, waits: Waits, fail: Callable[[Exception], None]) -> None:
        self._engine = torch.autograd.Variable._execution_engine
        self._waits = waits
        self._fail = fail
        _dynamo.hide(torch, DdpWaits._before_the_wait)
        _dynamo.hide(torch, DdpWaits._after_the_wait)
        self._before = with_headroom(self._before_the_wait)
        self._after = with_headroom(self._after_the_wait)

    def follow_pass(self, groups: list[Group]) -> None:
        """Call it in a backward pass that is not nested, before that pass's first collective."""
        try:
            counts = [_CallsBefore(group, group.collectives[layout.C_ENTERED]) for group in groups]
            self._engine.queue_callback(functools.partial(self._before, counts))
        except Exception as error:
            self._fail(error)

    def _before_the_wait(self, counts: list[_CallsBefore]) -> None:
        try:
            for group, count_before in counts:
                channel, words = group.channel(layout.COLLECTIVE, layout.UNKNOWN)
                last_seq = words[layout.C_ENTERED]
                # A Work that the job still holds is not DDP's, and may be waited for after the pass.
                if last_seq == count_before or self._waits.is_yet_to_come(channel, last_seq):
                    continue
                wait = _signals.native.begin_wait(channel, last_seq)
                self._engine.queue_callback(functools.partial(self._after, wait))
        except Exception as error:
            self._fail(error)

    def _after_the_wait(self, wait: object) -> None:
        try:
            _signals.native.end_wait(wait)
        except Exception as error:
            self._fail(error)
