"""The agent's side of the link: what has yet to reach a collector, and whether there is one at all."""

import select
import time
from collections import deque
from collections.abc import Iterator

from msgspec.structs import replace

from flightrec.agent.uplink.locator import CollectorLocator, Route
from flightrec.runtime import printable, say
from flightrec.transport import (
    Client,
    CollectorHeartbeat,
    CollectorLeaving,
    Faulted,
    Goodbye,
    Message,
    Refusal,
    Release,
)

_SILENT_S = 2.5
_CUT_OFF_S = 6.0
_FIRST_CONTACT_S = 10.0
_REDIAL_S = 5.0  # TCP's own retries grow minutes apart.
_LONGEST_STEP_S = 1.0
_CLOCK_STILL_S = 5.0


class Uplink:
    def __init__(self, finder: CollectorLocator) -> None:
        self._finder = finder
        self._link: Client | None = None
        self._route: Route | None = None
        self._silent_s, self._looked_at, self._dialled_at = 0.0, time.monotonic(), 0.0
        self._greeted = False  # The collector has answered on this connection.
        self._outbox: deque[Message] = deque(maxlen=256)
        self._offsets: deque[float] = deque(maxlen=30)
        self._offset_s, self._faulted_at = time.time() - time.monotonic(), -_CLOCK_STILL_S
        self._refused = False
        self.unsettled: list[Faulted] = []  # Serious faults that are in no incident yet.
        self.departed: list[Goodbye] = []  # The nodes of earlier collectors.
        self.pulse: CollectorHeartbeat | None = None  # The latest.
        self.farewell: CollectorLeaving | None = None  # If that came after it.

    @property
    def connected(self) -> bool:
        return self._greeted and self._silent_s < _SILENT_S

    @property
    def cut_off(self) -> bool:
        return self._silent_s > (_CUT_OFF_S if self.pulse else _FIRST_CONTACT_S)

    @property
    def silent_s(self) -> float:
        return self._silent_s

    @property
    def lost(self) -> str:
        """The host of a collector that went without a word."""
        return self.pulse.host if self.pulse and not self.farewell and not self.connected else ""

    @property
    def dropped(self) -> int:
        return self._link.dropped if self._link else 0

    def local_s(self, job_clock_s: float) -> float:
        return job_clock_s - self._offset_s

    def on_job_clock(self, faulted: Faulted) -> Faulted:
        return replace(faulted, fault=replace(faulted.fault, at_s=round(faulted.fault.at_s + self._offset_s, 4)))

    def wait(self, seconds: float, *others: int) -> bool:
        self._dial()
        if not self._greeted and self._silent_s < _SILENT_S:
            seconds = min(seconds, 0.05)
        return self._link.wait(seconds, *others) if self._link else bool(select.select(others, [], [], seconds)[0])

    def send(self, message: Message) -> None:
        """What is of no use later."""
        if self._link is not None:
            self._link.send(message)

    def post(self, message: Message) -> None:
        """Sends it now, or as soon as there is a collector."""
        if isinstance(message, Faulted):
            self._faulted_at = time.monotonic()
            self.unsettled += [] if message.fault.minor else [message]
        self._outbox.append(message)
        self._flush()

    def received(self) -> Iterator[Message]:
        now = time.monotonic()
        patience = 1 + 4 * (self.pulse.beat_s if self.pulse else 0)  # A large job's analysis takes seconds.
        self._silent_s += min(now - self._looked_at, _LONGEST_STEP_S) / patience  # A suspension is nobody's silence.
        self._looked_at = now
        for message in self._link.received() if self._link else ():
            match message:
                case CollectorHeartbeat():
                    self._hear(message)
                case CollectorLeaving():
                    self.farewell, self._greeted, self._silent_s = message, False, 0.0
                    self.departed += [message.own] if message.own else []
                case Refusal() if not self._refused:
                    self._refused = True
                    say(printable(f"warning: the collector is that of job {message.job}. Give each job its own port."))
                case Release():
                    self.unsettled = [each for each in self.unsettled if each.fault.id not in message.processes]
            yield message

    def close(self) -> None:
        self._finder.leave()
        if self._link is not None:
            self._link.close(flush=self.connected)

    def _hear(self, pulse: CollectorHeartbeat) -> None:
        new = self.pulse is None or pulse.collector != self.pulse.collector
        if new:
            self._offsets.clear()
        self._offsets.append(pulse.clock_s - time.monotonic())  # Each is too small by the time that it took to come.
        if new or time.monotonic() - self._faulted_at > _CLOCK_STILL_S:  # A step could reorder a burst of faults.
            self._offset_s = max(self._offsets)
        if new or not self._greeted:
            again: list[Message] = [*self.departed, *self.unsettled]
            self._outbox.extendleft(reversed([each for each in again if each not in self._outbox]))
        self.pulse, self.farewell, self._greeted, self._silent_s = pulse, None, True, 0.0
        self._flush()

    def _flush(self) -> None:
        while self._outbox and self._link is not None and self.connected:
            message = self._outbox.popleft()
            self._link.send(self.on_job_clock(message) if isinstance(message, Faulted) else message)

    def _dial(self) -> None:
        route, now = self._finder.route(connected=self.connected), time.monotonic()
        stuck = route and route.keys and min(self._silent_s, now - self._dialled_at) > _REDIAL_S
        # A collector that is leaving gives up its place first, and its last words are still to come.
        if route is None or (route == self._route and not stuck) or self.connected:
            return
        if self._link is not None:
            self._link.close(flush=False)
        self._link = Client(route.address, route.keys, patient=False)
        self._route, self._dialled_at, self._greeted = route, now, False
