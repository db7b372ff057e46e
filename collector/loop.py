"""The collector's loop: who is connected, what they are told, and when it is time to leave."""

import contextlib
import functools
import secrets
import signal
import socket
import time
from collections.abc import Callable, Iterable

from flightrec.collector.audience import Audience
from flightrec.collector.case import Case
from flightrec.collector.glances import Glances
from flightrec.collector.herald import Herald
from flightrec.collector.metrics import Metrics
from flightrec.collector.nodes import Nodes
from flightrec.collector.notifier import Notifier
from flightrec.collector.pace import Pace
from flightrec.collector.requests import Requests
from flightrec.collector.roll_call import RollCall
from flightrec.collector.triage import Triage
from flightrec.evidence.ranges import name_ranks
from flightrec.reports import prepare
from flightrec.runtime import COLLECTOR_SOCKET, Job, Runtime, Signals, leave, printable, say
from flightrec.transport import (
    CaptureWanted,
    Collect,
    CollectorHeartbeat,
    CollectorLeaving,
    Dismiss,
    Goodbye,
    Heartbeat,
    Message,
    NodeCapture,
    Refusal,
    Server,
    StatusRequest,
    Tell,
    keys_of,
    where_to_listen,
)

_PULSE_S = 1.0
_LEAVING_S = 6.0
_DISMISSING_S = 1.5
_LINGER_S = 2.5  # For the other nodes to end too, after this one has.
_ORPHANED_S = 30.0  # A collector with no node of its own leaves when every agent has been silent for so long.


class Collector:
    def __init__(self, link: Server, runtime: Runtime | None, job: Job, signals: Signals) -> None:
        """`runtime` is None for one that a person has started on a host where the job does not run."""
        self._link = link
        self._runtime = runtime
        self._job = job
        self._signals = signals
        self._own = runtime.node() if runtime else None
        self._herald = Herald(runtime, job, signals.wake) if runtime else None
        self._nodes = Nodes()
        self._pace = Pace()
        self._audience = Audience(link)
        self._roll_call = RollCall(job.timeout_s)
        self._notifier, self._metrics = Notifier(job), Metrics(job)
        self._glances = Glances(link, self._nodes, job.name)
        self._triage = Triage(
            job, self._nodes, Requests(link, self._nodes), self._audience, self._roll_call, self._opened
        )
        self._id = secrets.token_hex(8)
        self._clock_s = time.time() - time.monotonic()  # Only so that a node that never hears it is not far off.
        self._started = self._pulsed_at = self._heard_at = time.monotonic()
        self._mended_at = 0.0
        self._ended_at: float | None = None
        self._leavers: dict[str, bytes] = {}  # By node: agents that have said goodbye, and wait to be dismissed.
        self._outcomes: dict[str, bool | None] = {}
        self._warned: set[str] = set()

    def run(self) -> None:
        if self._runtime is not None and self._job.collector is not None:
            host, port = self._job.collector
            self._listen(where_to_listen(host, port), port, self._runtime.secret())
        self._metrics.serve()
        if self._job.announced:
            prepare()
        while not self._is_done(time.monotonic()):
            time.sleep(self._pace.gathering_s)
            self._link.wait(self._pace.wait_s(time.monotonic()), self._signals.fd)
            self._on_signals(self._signals.received())
            self._mend_the_folder()
            for peer, message in self._link.received():
                self._pace.urgent |= not isinstance(message, Heartbeat)
                self._hear(peer, message, time.monotonic())
            now = time.monotonic()
            self._serve_board()
            self._keep_in_touch(now)
            if self._pace.is_due(now, len(self._nodes)):
                self._act(now)
        self._finish(time.monotonic())

    def _on_signals(self, numbers: bytes) -> None:
        self._pace.urgent |= bool(numbers)
        if self._runtime is not None and signal.SIGUSR1 in numbers:
            self._runtime.note_sigusr1()

    def _mend_the_folder(self) -> None:
        now = time.monotonic()
        if self._runtime is None or self._ended_at is not None or now - self._mended_at < _PULSE_S:
            return
        self._mended_at = now
        with contextlib.suppress(OSError):
            if COLLECTOR_SOCKET not in self._runtime.mend(also=("elected",)):
                self._link.bind_again(self._runtime.address)

    def _act(self, now: float) -> None:
        self._triage.act(now, self._clock_s + now, ending=self._ended_at is not None)
        self._glances.act(now, self._clock_s + now, self._triage.stalled_s, self._triage.headline)
        self._notifier.act()
        self._pace.acted(now, time.monotonic())

    def _opened(self, case: Case) -> None:
        self._notifier.watch(case)
        self._metrics.incidents[case.verdict.kind] += 1

    def _asked(self, question: Message, answer: Callable[[Message], None]) -> None:
        if isinstance(question, Collect):
            self._audience.clients.append((question, answer))
        elif isinstance(question, StatusRequest):
            self._glances.clients.append(answer)

    def _hear(self, peer: bytes, message: Message, now: float) -> None:
        match message:
            case Heartbeat() if message.job.name != self._job.name:
                self._link.send(peer, Refusal(self._job.name))
            case Heartbeat():
                self._heard_at = now
                self._roll_call.said |= message.roll_called
                returned = self._nodes.hear(peer, message, now)
                self._triage.heard(returned=returned)
                if returned:
                    self._pulse([peer])
                if message.node != self._own and message.job.relay:
                    self._audience.relays[message.node] = peer
                if self._runtime is None:
                    self._point_out_unused_options(peer, message.job)
            case Goodbye():
                if message.node in self._nodes:  # Else it is passed on.
                    self._leavers[message.node] = peer
                self._nodes.part(message)
                self._outcomes[message.node] = message.finished
                self._triage.heard(returned=False)
                if message.node == self._own and not message.finished:
                    self._triage.failed(now)
            case Collect() | StatusRequest():
                self._asked(message, functools.partial(self._link.send, peer))
            case NodeCapture() if message.request < 0:
                self._glances.accept(peer, message)
            case CaptureWanted():
                self._audience.signalled = True
            case _:
                self._triage.hear(peer, message, now)

    def _point_out_unused_options(self, peer: bytes, theirs: Job) -> None:
        """A collector that stands alone has options of its own for these, and the job's owner must hear that."""
        unused = {
            "--on-incident": theirs.on_incident and not self._job.on_incident,
            "--metrics": theirs.metrics and not self._job.metrics,
        }
        for option, is_unused in unused.items():
            if is_unused and option not in self._warned:
                text = f"this job's collector stands alone, so give {option} to `flightrec collector`."
                self._warn(option, text)
                self._link.send(peer, Tell((((f"flightrec: warning: {text}", ""),),)))

    def _serve_board(self) -> None:
        if (herald := self._herald) is None:
            return
        for question, answer in herald.asks():
            self._asked(question, answer)
        self._triage.has_board = herald.posted
        if herald.knocked and not self._link.port and self._job.collector is None and "listen" not in self._warned:
            try:
                self._link.listen("", herald.port, keys_of(herald.secret))
            except OSError:
                self._listen("", 0, herald.secret)
            herald.announce(self._link.port)

    def _listen(self, host: str | None, port: int, secret: str) -> None:
        try:
            if host is None:
                raise OSError(0, f"port {port} is taken")
            self._link.listen(host, port, keys_of(secret))
        except OSError as error:
            self._warn("listen", f"cannot listen for other nodes, so they are not recorded: {error.strerror}.")

    def _keep_in_touch(self, now: float) -> None:
        if self._link.hung_up:
            self._nodes.hang_up(self._link.hung_up)
            self._link.hung_up.clear()
        if not self._triage.busy:
            for node in [node for node in self._leavers if node != self._own]:
                self._audience.relays.pop(node, None)
                self._link.send(self._leavers.pop(node), Dismiss())
        if now - self._pulsed_at < max(_PULSE_S, self._pace.beat_s):
            return
        self._pulsed_at, beats = now, self._nodes.beats()
        self._nodes.allow_for(self._pace.beat_s)
        self._pulse([*self._nodes.peers(now), *self._leavers.values()])
        if self._job.metrics is not None:
            self._metrics.update(self._nodes.ranks().values(), len(self._nodes.peers(now)), self._triage.stalled_s)
        for beat in self._nodes.newly_lost(now):
            ranks = name_ranks(rank.rank for rank in beat.ranks if rank.rank is not None)
            self._audience.say(f"warning: no word from the agent on {beat.host} ({ranks}); the job goes on.")
        reached = any(beat.reached or beat.unrecorded for beat in beats) or bool(self._nodes.departed) or not beats
        if warning := self._roll_call.warning(now - self._started, reached=reached):
            self._audience.say(warning)
        if self._link.refused:
            self._warn("refused", "refused a peer that has no key, or a wrong one. Every node needs the same secret.")
        self._triage.dropped = self._link.dropped + sum(beat.dropped for beat in beats)
        if self._triage.dropped:
            self._warn("dropped", "dropped a bad message; incidents say how many. Is flightrec the same on every node?")

    def _pulse(self, peers: Iterable[bytes]) -> None:
        clock_s, has_ranks = self._clock_s + time.monotonic(), self._nodes.has_ranks
        pulse = CollectorHeartbeat(
            self._id, socket.gethostname(), clock_s, has_ranks, self._roll_call.said, self._pace.beat_s
        )
        self._link.send_to_all(peers, pulse)

    def _warn(self, kind: str, text: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            say(printable(f"warning: {text}"))

    def _is_done(self, now: float) -> bool:
        others = self._nodes.any_is_heard(now)
        if self._runtime is None:
            parted = bool(self._outcomes) and not self._nodes
            return not others and not self._triage.busy and (parted or now - self._heard_at > _ORPHANED_S)
        if self._herald is not None and self._herald.deposed:
            return True
        if self._ended_at is None and self._own not in self._outcomes and not self._runtime.ended():
            return False
        self._ended_at = self._ended_at or now
        heard_out = self._own in self._outcomes or self._runtime.daemon("agent") is None
        lingered = not others or now - self._ended_at > _LINGER_S
        return now - self._ended_at > _LEAVING_S or (heard_out and lingered and not self._triage.busy)

    def _finish(self, now: float) -> None:
        others, deposed = self._nodes.peers(now), self._herald is not None and self._herald.deposed
        own = self._runtime.finished() if self._runtime else True
        failed = own is False or False in self._outcomes.values()
        explained = self._triage.finish(now, failed=failed, goes_on=deposed or (bool(others) and not failed))
        for peer in self._leavers.values():
            self._link.send(peer, Dismiss())
        if self._runtime is not None and self._herald is not None:
            self._runtime.unmark("elected")
            self._herald.leave()  # Before the farewell, so that whoever takes over finds the board empty.
        for peer in others:
            self._link.send(peer, CollectorLeaving(self._nodes.departed.get(self._own or ""), explained))
        self._wait_for_own_agent()
        self._link.close()
        self._notifier.act()
        self._notifier.wait()
        if self._runtime is not None:
            leave(self._runtime, "collector")

    def _wait_for_own_agent(self) -> None:
        """ZeroMQ drops what an agent has not read when its link closes. Undismissed, it would file its faults again."""
        if self._runtime is None or self._own not in self._leavers:
            return
        deadline = time.monotonic() + _DISMISSING_S
        while self._runtime.daemon("agent") is not None and time.monotonic() < deadline:
            time.sleep(0.005)
