"""The agent's loop: heartbeats and faults out, requests in."""

import contextlib
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from msgspec.structs import replace

from flightrec.agent.capture import Capturer, Toolbox
from flightrec.agent.capture_signal import CaptureSignal
from flightrec.agent.faults.detector import Faults
from flightrec.agent.faults.inbox import Inbox, listen
from flightrec.agent.idling import Idling
from flightrec.agent.processes.activity import Activity
from flightrec.agent.processes.exit_watcher import ExitWatcher
from flightrec.agent.processes.kill import kill_job
from flightrec.agent.processes.rank_table import RankTable
from flightrec.agent.stacks.tool import Runner
from flightrec.agent.uplink import offline
from flightrec.agent.uplink.connection import Uplink
from flightrec.agent.uplink.locator import CollectorLocator
from flightrec.evidence.records import Process
from flightrec.hooks import AGENT_SOCKET
from flightrec.reports import show
from flightrec.runtime import Job, Runtime, Signals, leave, say
from flightrec.transport import (
    CaptureWanted,
    CollectorHeartbeat,
    Dismiss,
    Goodbye,
    Heartbeat,
    Kill,
    Message,
    NodeCapture,
    Release,
    TakeCapture,
    TakeSupplement,
    Tell,
)

_BEAT_S = 0.25
_EXACT_AFTER_S = 5.0  # Under `--timeout auto`. Otherwise half the timeout.
_LEAVING_S = 5.0
_KEPT_BY_THE_AGENT = (".root", ".task", ".finished", ".failed", "reached", "killed")


class Agent:
    def __init__(self, runtime: Runtime, job: Job, signals: Signals, listener: int | None) -> None:
        self._runtime = runtime
        self._job = job
        self._signals = signals
        self._node = runtime.node()
        self._census = RankTable(runtime)
        self._roster = ExitWatcher(runtime)
        self._capture_signal = CaptureSignal(runtime)
        self._activity = Activity(self._census)
        self._uplink = Uplink(CollectorLocator(runtime, job, signals.wake))
        self._solo = offline.OfflineRecorder(job, self._uplink)
        cancel_fd, self._cancel_fd = os.pipe()
        self._capturer = Capturer(runtime, self._census, Runner(cancel_fd), Toolbox.standard())
        self._inbox = Inbox(listen(runtime) if listener is None else socket.socket(fileno=listener))
        self._faults = Faults(runtime, job, self._inbox, self._roster, self._capturer.dying, signals.wake)
        # One thread, because a process takes one tracer at a time. Heartbeats go on meanwhile.
        self._worker = ThreadPoolExecutor(1)
        self._tasks: list[tuple[Message, Future[Message]]] = []
        self._moves, self._moved_at = 0, time.monotonic()
        self._unrecorded, self._next_search, self._search_gap_s = 0, 0.0, 1.0
        self._idling, self._sent_at = Idling(), 0.0
        self._ends_sent: list[tuple[bool, bool]] = []
        self._last_beat: Heartbeat | None = None
        self._asked = self._dismissed = False

    def run(self) -> None:
        while not self._runtime.ended():
            self._turn(ended=False)
        os.close(self._cancel_fd)
        self._say_goodbye()
        self._save_last_words()
        self._uplink.close()
        self._capturer.nvml.close()
        leave(self._runtime, "agent")

    def _say_goodbye(self) -> None:
        """The job's last faults are still to be told, and the collector may want the rings for them."""
        # With no wrapper to linger, a scheduler kills this process some 40 ms after the last task.
        hurry, deadline, told = not self._runtime.is_wrapped(), time.monotonic() + _LEAVING_S, None
        self._signals.wake()
        while not self._dismissed and time.monotonic() < deadline:
            self._turn(ended=True)
            uplink = self._uplink
            if self._faults.busy:
                continue
            if uplink.cut_off or (uplink.farewell and (uplink.farewell.explained or not uplink.unsettled)):
                return
            if uplink.pulse and told != uplink.pulse.collector and (hurry or not self._tasks):
                told, ranks = uplink.pulse.collector, tuple(self._census.recorded_ranks(history=True))
                uplink.post(Goodbye(self._node, socket.gethostname(), self._runtime.finished(), ranks))

    def _save_last_words(self) -> None:
        request = self._solo.request(self._census.recorded_ranks(), self._stalled_s, ended=True, asked=False)
        if request is not None and not self._dismissed and not self._uplink.connected:
            self._solo.file(self._capturer.capture(request, ()), asked=False)
        self._solo.end(finished=self._runtime.finished())

    @property
    def _stalled_s(self) -> float:
        return time.monotonic() - self._moved_at

    def _turn(self, *, ended: bool) -> None:
        heard = self._wait(idle=not ended)
        if signal.SIGUSR1 in self._signals.received():
            self._capture_signal.receive()
        self._asked |= self._capture_signal.is_an_order()
        if not ended:
            self._mend_the_folder()
        ranks = self._beat(ended=ended)
        self._asked, self._faults.dump_wanted = self._asked or self._faults.dump_wanted, False
        for message in (*heard, *self._uplink.received()):
            self._obey(message)
        self._send_results()
        if self._asked and not self._uplink.cut_off:
            self._asked = False
            self._uplink.post(CaptureWanted())
        if not self._tasks and not ended:
            self._act_alone(ranks)

    def _mend_the_folder(self) -> None:
        with contextlib.suppress(OSError):
            names = self._runtime.mend(also=_KEPT_BY_THE_AGENT)
            if AGENT_SOCKET not in names:
                self._inbox.listen_on(listen(self._runtime))
            self._census.link_lost_rings(names)

    def _wait(self, *, idle: bool) -> list[Message]:
        """Until a round is due. Returns what the collector has sent meanwhile."""
        descriptors = self._signals.fd, self._inbox.fileno(), self._roster.fileno()
        while not self._uplink.wait(_BEAT_S, *descriptors) and idle and not self._tasks and self._uplink.connected:
            # The collector's pulse is a round's cue too, so that the agent wakes no more often for it.
            if (heard := list(self._uplink.received())) or not self._idling.may_skip(
                time.monotonic(), self._census.position()
            ):
                return heard
            if not self._idling.has_moved and self._last_beat is not None:  # Only time that was watched is a stall.
                self._send(self._last_beat, time.monotonic())
        return []

    def _send(self, heartbeat: Heartbeat, now: float) -> None:
        beat_s = self._uplink.pulse.beat_s if self._uplink.pulse else 0.0
        # The end of a rank is told at once, since this process may be killed right after it.
        ends = [(rank.state == "exited", bool(rank.ring and rank.ring.exiting)) for rank in heartbeat.ranks]
        if now >= self._sent_at + beat_s - _BEAT_S / 2 or not beat_s or ends != self._ends_sent:
            self._sent_at, self._ends_sent = now, ends
            self._uplink.send(heartbeat)

    def _act_alone(self, ranks: list[Process]) -> None:
        if request := self._solo.request(ranks, self._stalled_s, ended=False, asked=self._asked):
            self._start(request, lambda: self._capturer.capture(request, self._faults.traced))
        elif self._solo.explained:
            self._faults.release()
        elif self._solo.must_kill(self._stalled_s) and not self._faults.is_told_to_end:
            say("ending the job on this node (--on-hang kill).")
            self._obey(Kill())

    def _beat(self, *, ended: bool) -> list[Process]:
        self._census.refresh(keep_dead=self._faults.busy or bool(self._tasks), attempt=self._roster.attempt)
        position, ranks, now = self._census.position(), self._census.recorded_ranks(), time.monotonic()
        self._faults.follow(ranks)
        for message in self._faults.poll(hurry=ended):
            self._uplink.post(message)
        moves = sum(rank.moves for rank in ranks)
        if moves != self._moves or all(rank.state == "stopped" for rank in ranks):
            self._moves, self._moved_at = moves, now
        elif self._stalled_s > (self._job.timeout_s / 2 if self._job.timeout_s else _EXACT_AFTER_S):
            self._census.ask_for_exact_completion()
        if ranks and len(ranks) == ranks[0].world_size:
            self._unrecorded = 0
        elif now >= self._next_search and not ended:  # Walking the process table is the dear part, so ever more rarely.
            self._unrecorded = self._census.count_unrecorded()
            self._search_gap_s = min(self._search_gap_s * 1.2, 60)
            self._next_search = now + self._search_gap_s
        beat = self._last_beat = self._heartbeat(ranks, ended=ended)
        self._send(beat, now)
        # With no wrapper, its last heartbeat is all that tells when a node's tasks ended.
        busy = self._faults.busy or not beat.wrapped or beat.activity is not None or self._asked
        busy = busy or self._capture_signal.is_pending
        self._idling.round_made(now, position, ranks, busy=busy)
        return ranks

    def _heartbeat(self, ranks: list[Process], *, ended: bool) -> Heartbeat:
        pulse = self._uplink.pulse
        alone = all(rank.world_size == 1 for rank in ranks) and bool(ranks or not (pulse and pulse.has_ranks))
        # Under `auto` a job of one process is watched only in case it waits for a helper that has crashed.
        watched = self._job.timeout_s is not None or self._faults.has_lost_a_helper
        return Heartbeat(
            node=self._node,
            host=socket.gethostname(),
            job=self._job,
            ranks=tuple(ranks),
            unrecorded=self._unrecorded,
            activity=self._activity.count() if alone and watched and not ended else None,
            reached=self._runtime.marked("reached"),
            dropped=self._inbox.dropped + self._uplink.dropped,
            roll_called=bool(pulse and pulse.roll_called),
            lost=self._uplink.lost,
            wrapped=self._runtime.is_wrapped(),
        )

    def _obey(self, message: Message) -> None:
        match message:
            case CollectorHeartbeat():
                self._roster.has_ranks |= message.has_ranks
            case TakeCapture():
                request = replace(message, at_s=message.at_s and self._uplink.local_s(message.at_s))
                self._start(request, lambda: self._capturer.capture(request, self._faults.traced))
            case TakeSupplement() as later:
                self._start(later, lambda: self._capturer.supplement(later))
            case Release():
                self._faults.release(message.processes)
            case Kill() if not self._runtime.ended() and not self._faults.is_told_to_end:
                self._runtime.mark("killed")
                self._faults.release()
                kill_job(self._census, meanwhile=lambda: self._beat(ended=False))
            case Tell():
                with contextlib.suppress(OSError):
                    show(map(list, message.lines), sys.stderr)
            case Dismiss():
                self._dismissed = True

    def _start(self, request: Message, task: Callable[[], Message]) -> None:
        future = self._worker.submit(task)
        future.add_done_callback(lambda _: self._signals.wake())
        self._tasks.append((request, future))

    def _send_results(self) -> None:
        while self._tasks and self._tasks[0][1].done():
            request, future = self._tasks.pop(0)
            if (error := future.exception()) is None:
                self._deliver(future.result())
            elif isinstance(request, TakeCapture):  # The counters alone can still name a rank.
                ranks, note = tuple(self._census.recorded_ranks()), f"the capture failed: {error!r}"
                self._deliver(NodeCapture(request.request, ranks, request.stalled_s, (note,)))
            else:
                say(f"warning: some stacks are missing from the incident: {error!r}")

    def _deliver(self, answer: Message) -> None:
        if isinstance(answer, NodeCapture) and answer.request == offline.REQUEST:
            self._solo.file(answer, asked=self._asked)
            self._asked = False
            self._faults.release()
        else:
            self._uplink.send(answer)
