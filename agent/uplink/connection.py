"""The agent's side of the link: what has yet to reach a collector, and whether there is one at all."""

import select
import time
from collections import deque

from flightrec.agent.uplink.job_clock import JobClock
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

# What the collector's silence means after each of these times.
_DISCONNECTED_AFTER_S = 2.5
_REDIAL_AFTER_S = 5.0  # TCP's own retries grow minutes apart.
_CUT_OFF_AFTER_S = 6.0
_CUT_OFF_BEFORE_FIRST_CONTACT_S = 10.0

# A longer gap between two looks means that the agent itself was suspended, which is not the collector's silence.
_LONGEST_COUNTED_GAP_S = 1.0
# A large job's analysis keeps its collector silent for seconds. Such a job also has a long time between heartbeats.
_PATIENCE_PER_HEARTBEAT_SECOND = 4

_WAIT_WHILE_CONNECTING_S = 0.05
_MOST_QUEUED_MESSAGES = 256


class Uplink:
    def __init__(self, locator: CollectorLocator) -> None:
        self.clock = JobClock()
        self.silent_s = 0.0
        self.collector_heartbeat: CollectorHeartbeat | None = None  # The latest.
        self.leaving_notice: CollectorLeaving | None = None  # If that came after the latest heartbeat.
        self.unsettled_faults: list[Faulted] = []  # Serious faults that are in no incident yet.
        self.departed_nodes: list[Goodbye] = []  # The nodes of earlier collectors.

        self._locator = locator
        self._link: Client | None = None
        self._route: Route | None = None
        self._has_answered = False  # The collector has, on this link.
        self._has_warned_of_refusal = False
        self._looked_at = time.monotonic()
        self._dialled_at = 0.0
        self._queue: deque[Message] = deque(maxlen=_MOST_QUEUED_MESSAGES)

    @property
    def is_connected(self) -> bool:
        return self._has_answered and self.silent_s < _DISCONNECTED_AFTER_S

    @property
    def is_cut_off(self) -> bool:
        """Whether the collector has been silent for so long that the agent must act alone."""
        if self.collector_heartbeat is None:
            return self.silent_s > _CUT_OFF_BEFORE_FIRST_CONTACT_S
        return self.silent_s > _CUT_OFF_AFTER_S

    @property
    def lost_host(self) -> str:
        """The host of a collector that has gone without a word, or empty."""
        if self.collector_heartbeat is None or self.leaving_notice is not None or self.is_connected:
            return ""
        return self.collector_heartbeat.host

    @property
    def heartbeat_interval_s(self) -> float:
        """The least time that the collector wants between this agent's heartbeats, or 0 for no limit."""
        if self.collector_heartbeat is None:
            return 0.0
        return self.collector_heartbeat.beat_s

    @property
    def dropped(self) -> int:
        """How many invalid messages have come on this link."""
        return self._link.dropped if self._link else 0

    def wait(self, seconds: float, *descriptors: int) -> bool:
        """Waits for a message, one of the descriptors or the time. Returns whether a descriptor can be read."""
        self._dial_if_needed()
        is_connecting = not self._has_answered and self.silent_s < _DISCONNECTED_AFTER_S
        if is_connecting:
            seconds = min(seconds, _WAIT_WHILE_CONNECTING_S)
        if self._link is not None:
            return self._link.wait(seconds, *descriptors)
        readable, _, _ = select.select(descriptors, [], [], seconds)
        return bool(readable)

    def send(self, message: Message) -> None:
        """Sends a message that is of no use later. It is lost if there is no collector."""
        if self._link is not None:
            self._link.send(message)

    def post(self, message: Message) -> None:
        """Sends the message at once, or as soon as there is a collector."""
        if isinstance(message, Faulted):
            self.clock.note_fault()
            if not message.fault.minor:
                self.unsettled_faults.append(message)
        self._queue.append(message)
        self._send_queued()

    def receive(self) -> list[Message]:
        """Returns the messages that have arrived, after acting on what they mean for the link."""
        self._count_silence()
        if self._link is None:
            return []
        messages = []
        for message in self._link.received():
            self._handle(message)
            messages.append(message)
        return messages

    def close(self) -> None:
        self._locator.leave()
        if self._link is not None:
            self._link.close(flush=self.is_connected)

    def _count_silence(self) -> None:
        now = time.monotonic()
        gap_s = min(now - self._looked_at, _LONGEST_COUNTED_GAP_S)
        patience = 1 + _PATIENCE_PER_HEARTBEAT_SECOND * self.heartbeat_interval_s
        self.silent_s += gap_s / patience
        self._looked_at = now

    def _handle(self, message: Message) -> None:
        match message:
            case CollectorHeartbeat():
                self._handle_heartbeat(message)
            case CollectorLeaving():
                self._handle_leaving(message)
            case Refusal():
                self._warn_of_refusal(message)
            case Release():
                self._settle_faults(message)

    def _handle_heartbeat(self, heartbeat: CollectorHeartbeat) -> None:
        previous = self.collector_heartbeat
        is_new_collector = previous is None or heartbeat.collector != previous.collector
        self.clock.synchronize(heartbeat.clock_s, is_new_collector=is_new_collector)
        if is_new_collector or not self._has_answered:
            self._queue_what_may_be_lost()
        self.collector_heartbeat = heartbeat
        self.leaving_notice = None
        self._has_answered = True
        self.silent_s = 0.0
        self._send_queued()

    def _handle_leaving(self, notice: CollectorLeaving) -> None:
        self.leaving_notice = notice
        self._has_answered = False
        self.silent_s = 0.0
        if notice.own is not None:
            self.departed_nodes.append(notice.own)

    def _warn_of_refusal(self, refusal: Refusal) -> None:
        if self._has_warned_of_refusal:
            return
        self._has_warned_of_refusal = True
        say(printable(f"warning: the collector is that of job {refusal.job}. Give each job its own port."))

    def _settle_faults(self, release: Release) -> None:
        """Forgets the faults of released processes, which the collector has put in an incident."""
        self.unsettled_faults = [
            faulted for faulted in self.unsettled_faults if faulted.fault.id not in release.processes
        ]

    def _queue_what_may_be_lost(self) -> None:
        """Puts first in the queue what a new collector has not heard, or what an old link may have lost."""
        important: list[Message] = [*self.departed_nodes, *self.unsettled_faults]
        missing = [message for message in important if message not in self._queue]
        self._queue.extendleft(reversed(missing))

    def _send_queued(self) -> None:
        if self._link is None or not self.is_connected:
            return
        while self._queue:
            message = self._queue.popleft()
            # The time is converted only here, because each collector has its own clock.
            if isinstance(message, Faulted):
                message = self.clock.on_job_clock(message)
            self._link.send(message)

    def _dial_if_needed(self) -> None:
        route = self._locator.route(connected=self.is_connected)
        # A link that works is kept even if the route has changed. A collector that is leaving gives up its place
        # first, and its last messages are still to come.
        if route is None or self.is_connected:
            return
        now = time.monotonic()
        if route == self._route and not self._is_stuck(route, now):
            return
        if self._link is not None:
            self._link.close(flush=False)
        self._link = Client(route.address, route.keys, queues=False)
        self._route = route
        self._dialled_at = now
        self._has_answered = False

    def _is_stuck(self, route: Route, now: float) -> bool:
        if not route.is_over_tcp:
            return False
        return self.silent_s > _REDIAL_AFTER_S and now - self._dialled_at > _REDIAL_AFTER_S
