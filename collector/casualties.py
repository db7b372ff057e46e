"""Faults that are in no incident yet, and the processes that are held for them."""

from collections import deque
from collections.abc import Mapping

from msgspec.structs import replace

from flightrec.evidence.records import Capture, LateStacks, Process, ProcessId, Supplement, with_faults
from flightrec.progress import align, expected_ranks
from flightrec.transport import Faulted

_MINOR_MATTERS_S = 600.0
_JUST_BEFORE_S = 10.0
_LINGER_S = 2.5
_MARGIN_S = 0.5


class Casualties:
    def __init__(self, hold_s: float) -> None:
        self._linger_s = min(_LINGER_S, hold_s - _MARGIN_S)
        self._serious: list[Faulted] = []
        self._minor: deque[tuple[float, Faulted]] = deque(maxlen=256)
        self.since: float | None = None  # When the first serious one came.

    def add(self, faulted: Faulted, now: float) -> None:
        if faulted.fault.minor:
            self._minor.append((now, faulted))
        else:
            self._serious.append(faulted)
            self.since = self.since or now

    def __bool__(self) -> bool:
        return bool(self._serious or self._minor)

    def promote_the_last(self, now: float) -> None:
        """A job with no ranks has failed. A crash or an exception just before, in one of its programs, was why."""
        for entry in reversed(self._minor):
            at, faulted = entry
            fault = faulted.fault
            if (
                now - at < _JUST_BEFORE_S
                and not self._serious
                and (fault.helper or (fault.exceptions and not fault.child))
            ):
                self._minor.remove(entry)
                self.add(replace(faulted, fault=replace(fault, minor=False, helper=False)), now)
                return

    def more_may_come(self, ranks: Mapping[int, Process], now: float) -> bool:
        """Ranks reach one bug at different times. Letting the first die at once would blame it alone."""
        if self.since is None or now - self.since > self._linger_s:
            return False
        known = {faulted.fault.rank or 0: faulted.process for faulted in self._serious} | dict(ranks)
        done = {faulted.fault.rank for faulted in (*self._serious, *(f for _, f in self._minor))}
        done |= {wait.rank for wait in align(ranks)} | {n for n, p in ranks.items() if p.state in ("exited", "stopped")}
        return not done.issuperset(expected_ranks(known))

    def added_to(self, capture: Capture, now: float) -> Capture:
        """The capture with the faults, and with the dying processes' stacks."""
        pending = self._pending(now)
        return with_faults(capture, ((f.fault, f.process) for f in pending)) if pending else capture

    def clear(self, now: float) -> tuple[ProcessId, ...]:
        """They are in an incident now. Returns the processes to release."""
        return tuple(faulted.fault.id for faulted in self._take(now))

    def as_supplement(self, now: float) -> tuple[Supplement, tuple[ProcessId, ...]]:
        taken = self._take(now)
        stacks = tuple(LateStacks(f.process.id, f.process.stacks, f.process.notes) for f in taken if f.process.stacks)
        faults = tuple(replace(faulted.fault, late=True) for faulted in taken)
        return Supplement(stacks, faults), tuple(fault.id for fault in faults)

    def _pending(self, now: float) -> list[Faulted]:
        # A worker's crash may be felt only when its result is asked for, however much later that is.
        minor = [faulted for at, faulted in self._minor if faulted.fault.helper or now - at < _MINOR_MATTERS_S]
        return sorted(minor + self._serious, key=lambda faulted: faulted.fault.at_s)

    def _take(self, now: float) -> list[Faulted]:
        taken = self._pending(now)
        self._serious, self.since = [], None
        self._minor.clear()
        return taken
