"""When to capture the job, and which incident each capture and fault belongs to."""

import functools
import math
from collections.abc import Callable

from msgspec.structs import replace

from flightrec.collector.audience import Audience
from flightrec.collector.case import Case
from flightrec.collector.casualties import Casualties
from flightrec.collector.docket import Docket
from flightrec.collector.grace import Grace
from flightrec.collector.nodes import Nodes
from flightrec.collector.requests import CaptureRequest, Requests
from flightrec.collector.roll_call import RollCall
from flightrec.collector.standby import Standby
from flightrec.collector.watchdog import CONFIRMED_AFTER_S, Watchdog
from flightrec.evidence.records import Capture, ProcessId, Trigger
from flightrec.progress import phase_limit_s
from flightrec.runtime import Job, now_text, say
from flightrec.storage import Incident, Retention, saved_first
from flightrec.transport import (
    Depth,
    Faulted,
    Kill,
    Message,
    NodeCapture,
    NodeSupplement,
    RankWarned,
    Release,
    Stopping,
)

_SHORTEST_STALL_S = 0.25
_GATHERING_S = 5.0  # For the agents to find a collector that has just started.
_MOST_SUSPECTS = 4


class Triage:
    def __init__(
        self,
        job: Job,
        nodes: Nodes,
        requests: Requests,
        audience: Audience,
        roll_call: RollCall,
        on_open: Callable[[Case], None],
    ) -> None:
        self._job = job
        self._nodes = nodes
        self._requests = requests
        self._audience = audience
        self._roll_call = roll_call
        self._watchdog = Watchdog(job.timeout_s)
        self._casualties = Casualties(job.hold_s)
        self._docket = Docket(job, audience, on_open)
        self._standby = Standby(job)
        self._grace = Grace()
        self._retention = Retention(job.most_incidents, job.most_bytes)
        self._started: float | None = None
        self._clock_s = 0.0
        self._stopping: Stopping | None = None
        self._supplemented: Case | None = None
        self._timed_out = False  # Whether the open case has a capture that the timeout took of this stall.
        self._heard = self._resumed = self._killed = False
        self.has_board = False
        self.dropped = 0

    @property
    def busy(self) -> bool:
        return bool(self._requests.capture or self._casualties.since or self._stopping)

    @property
    def stalled_s(self) -> float:
        return self._watchdog.stalled_s

    @property
    def headline(self) -> str:
        verdict = self._docket.case and self._docket.case.verdict
        return f"{verdict.kind.upper()}. {verdict.summary}" if verdict else ""

    @functools.cached_property
    def _filed_before(self) -> set[tuple[ProcessId, str]]:
        return Case.filed_faults(self._job)

    def heard(self, *, returned: bool) -> None:
        """A node has given its counters. One that has `returned` may have what the open case lacks."""
        self._heard = True
        if returned and self._docket.case is not None and self._docket.case.lacks_ranks:
            self._timed_out = False

    def hear(self, peer: bytes, message: Message, now: float) -> None:
        if not isinstance(message, NodeCapture | NodeSupplement):  # Those come by the thousand.
            self._follow(now)
        match message:
            case Faulted() if (message.fault.id, message.fault.how) in self._filed_before:
                self._requests.tell_all(Release((message.fault.id,)), now)
            case Faulted():
                case = self._docket.case
                if case is not None and not case.concerns(message.fault, self._nodes.ranks()):
                    self._add_consequences(now)
                    self._docket.close()
                self._casualties.add(message, now)
            case Stopping():
                self._on_stop(message, now)
            case RankWarned():
                self._begin_grace(now, from_outside=True)
            case NodeCapture():
                self._requests.accept(peer, message)
            case NodeSupplement() if self._requests.accept(peer, message) and self._supplemented:
                self._supplemented.add(message.supplement)

    def failed(self, now: float) -> None:
        """The job's command has."""
        if not self._nodes.ranks():
            self._casualties.promote_the_last(now)

    def act(self, now: float, clock_s: float, *, ending: bool) -> None:
        self._started, self._clock_s = self._started or now, clock_s
        self._follow(now)
        self._call_roll(now, last_chance=False)
        request = self._requests.answered(now)
        if request and (ending or request.trigger != "fault" or not self._more_faults_may_come(now)):
            self._conclude(request, now)
        if self._casualties.since is not None and self._docket.case is not None:
            self._add_consequences(now)
        if now - self._started < _GATHERING_S and not ending and not self._nodes.look_complete(self._job.announced):
            return
        under_way = self._requests.capture
        if under_way and (under_way.trigger in ("fault", "stop") or not self._casualties.since):
            return
        if self._casualties.since is not None:
            gone = ending and len(self._nodes.peers(now)) <= 1
            self._capture("fault", "rings" if gone else "all", now)
        elif ending:
            return
        elif self._audience.clients or self._audience.signalled:
            self._capture("collect" if self._audience.clients else "signal", "all", now)
        elif self._nodes.peers(now) and self._watchdog.stalled_s > _SHORTEST_STALL_S:
            self._on_stall(now)

    def finish(self, now: float, *, failed: bool, goes_on: bool) -> bool:
        """The job has ended here, and `goes_on` elsewhere or not. Returns whether an incident explains that."""
        if self._requests.capture is not None and self._requests.capture.trigger in ("fault", "stop"):
            self._conclude(self._requests.capture, now)
        if failed and self._docket.case is None and (case := self._standby.take("", self._watchdog.stalled_s, now)):
            self._file(case, now)
        self._standby.end(failed=failed)
        if self._docket.case is None and not goes_on and self._nodes.departed:
            self._call_roll(now, last_chance=True)
        self._add_consequences(now)
        explained = self._docket.case is not None and self._docket.case.has_faults
        if not goes_on:
            self._docket.end(finished=not failed and not self._has_ended_in_a_hang())
        return explained

    def _has_ended_in_a_hang(self) -> bool:
        """A signal that reaches the ranks alone may go unheard to a native handler, which exits with status 0."""
        case = self._docket.case
        # A launcher also ends ranks that wait for more work when there is none.
        return case is not None and not self._grace.has_begun and case.ended_in_it(self._nodes.ranks())

    def _follow(self, now: float) -> None:
        if not self._heard:
            return
        self._heard, ranks = False, self._nodes.ranks()
        if ranks and not self._resumed:
            self._resume(now)
        moved = self._watchdog.observe(self._nodes.position(), now)
        self._watchdog.phase_limit_s = phase_limit_s(ranks.values())
        if moved and self._requests.capture is not None:
            self._requests.capture.outlasted_stall = True
        if moved:
            self._grace.follow(ranks, now)
        if moved and self._stopping is None:
            self._timed_out = False
            self._standby.follow(ranks)
        if not self._killed and self._casualties.since is None:
            was_open, under_way = self._docket.case is not None, self._requests.capture
            self._docket.follow(ranks, now, moved=moved and self._watchdog.has_moved)
            if was_open and self._docket.case is None and under_way and under_way.trigger == "timeout":
                self._requests.capture = None  # It is of the stall that has just ended, which has its incident.

    def _resume(self, now: float) -> None:
        """A collector before this one may have left an incident open."""
        self._resumed = True
        self._standby.drop_if_about(self._nodes.ranks())
        if self._docket.case is None and (case := Case.resume(self._job, self._nodes.ranks(), now)):
            self._docket.open(case, told=case.verdict.state != "provisional")
            self._docket.shown = self._roll_call.said = True

    def _more_faults_may_come(self, now: float) -> bool:
        return self._casualties.more_may_come(self._nodes.ranks(), now)

    def _on_stall(self, now: float) -> None:
        watchdog, case = self._watchdog, self._docket.case
        waits = self._nodes.waits()
        watchdog.starting = any(wait.channel.group.is_start_up for wait in waits)
        watchdog.backend_timeout_s = min((wait.channel.timeout_s or math.inf for wait in waits), default=math.inf)
        watched = any((rank.world_size or 1) > 1 for rank in self._nodes.ranks().values())
        watched = watched or self._nodes.is_lone_process()
        suspected = bool(waits) or self._standby.holds_somebody_up or self._nodes.has_no_counters()
        suspected = suspected or watchdog.phase_limit_s is not None
        if suspected:
            watchdog.note_waiting()
        if case is not None and (self._timed_out or case.has_faults):
            if suspected and watchdog.overdue and now > case.not_before:
                self._on_lasting(case, now)
        elif suspected and watchdog.overdue:
            self._capture("timeout", "stall", now)
        # Counters miss some waits, such as a send and a receive whose tags differ. Stacks show those.
        elif case is None and (suspected or watchdog.overdue) and watched and watchdog.take_sample():
            self._capture("timeout", "samples", now)

    def _on_lasting(self, case: Case, now: float) -> None:
        if case.verdict.state == "provisional" and self._watchdog.stalled_s > CONFIRMED_AFTER_S:
            case.become("confirmed")
            self._docket.show(case)
            if not self._grace.has_begun:
                self._ask_for_more(case, now)
        elif self._killed or self._grace.has_begun or case.capture.trigger == "stop" or case.is_unanalysed:
            return
        elif self._job.on_hang == "kill" and self._requests.supplement is None:
            self._killed = True
            self._audience.say("ending the job (--on-hang kill).")
            self._requests.tell_all(Kill(), now)

    def _begin_grace(self, now: float, *, from_outside: bool) -> None:
        self._grace.begin(self._nodes.ranks(), now)
        current = self._docket.case
        if current is not None and not current.has_faults and from_outside:
            current.interrupt(now)

    def _on_stop(self, stopping: Stopping, now: float) -> None:
        """No tool is run now: the job needs its grace period. And a scheduler may kill us within 40 ms."""
        self._begin_grace(now, from_outside=not stopping.by_launcher)
        if self._docket.case is not None or self._casualties.since or self._stopping:
            return
        if (case := self._standby.take(stopping.signal, self._watchdog.stalled_s, now)) is not None:
            self._requests.capture = None
            self._file(case, now)
        # Whoever pressed Ctrl-C knows why the job ended.
        elif stopping.signal not in ("SIGINT", "SIGQUIT") and (ranks := self._nodes.ranks()):
            counters = Capture("stop", now_text(), 0.0, tuple(ranks.values()), stop_signal=stopping.signal)
            self._docket.open(case := Case(self._job, counters, "confirmed", now))
            if not stopping.by_launcher:  # A launcher also ends its ranks when all is well, so then the end decides.
                case.save(hurry=True)
            self._stopping = stopping
            self._capture("stop", "rings", now)

    def _capture(self, trigger: Trigger, depth: Depth, now: float) -> None:
        patience_s = self._watchdog.patience_s if trigger in ("collect", "signal") else 0.0
        # In a crash RAS would only wait for the rank that is held.
        allowed = self._job.ras or any(question.ras for question, _ in self._audience.clients)
        ras = allowed and trigger != "fault"
        self._requests.take_capture(trigger, depth, self._watchdog.stalled_s, patience_s, now, self._clock_s, ras=ras)

    def _conclude(self, request: CaptureRequest, now: float) -> None:
        capture = self._requests.finish(request, now)
        if request.is_torn:
            return
        if self.dropped:
            capture = replace(capture, notes=(*capture.notes, f"bad messages dropped: {self.dropped}"))
        if request.trigger == "stop":
            self._conclude_stop(capture)
        elif request.trigger != "fault" and self._casualties.since is not None:
            return  # A fault has overtaken it, and gets a capture of its own.
        elif request.depth == "samples":
            self._conclude_sample(self._casualties.added_to(capture, now), now)
        else:
            capture = self._casualties.added_to(capture, now)
            with saved_first(self._job.folder, Incident(self._job.name, "confirmed", (capture,))):
                if request.trigger == "fault":
                    self._conclude_fault(capture, now)
                else:
                    self._conclude_stall(capture, now)

    def _conclude_sample(self, capture: Capture, now: float) -> None:
        if self._may_only_be_idle(capture, now):
            self._standby.clear()
        else:
            self._standby.keep(capture, now, on_disk=self.has_board)

    def _may_only_be_idle(self, capture: Capture, now: float) -> bool:
        """Under `auto`, a job of one process hangs only if it waits for a helper that has crashed."""
        if self._job.timeout_s is not None or not self._nodes.is_lone_process():
            return False
        return Case(self._job, capture, "provisional", now).verdict.kind != "crash"

    def _conclude_fault(self, capture: Capture, now: float) -> None:
        held = self._casualties.clear(now)
        self._file(Case(self._job, capture, "confirmed", now), now)
        self._requests.tell_all(Release(held), now)

    def _conclude_stop(self, capture: Capture) -> None:
        stopping, self._stopping, case = self._stopping, None, self._docket.case
        if stopping is not None and case is not None and case.capture.trigger == "stop":
            if capture.processes:
                case.add(replace(capture, stop_signal=stopping.signal, stalled_s=0, faults=case.capture.faults))
            if case.saved:
                self._docket.show(case)

    def _conclude_stall(self, capture: Capture, now: float) -> None:
        timeout, current = capture.trigger == "timeout", self._docket.case
        case = Case(self._job, capture, "provisional" if timeout and self._watchdog.is_a_guess else "confirmed", now)
        if timeout and case.blames_outside_a_phase and self._watchdog.excuse_the_rest():
            return
        cannot_tell = case.is_unanalysed or (case.verdict.kind == "unknown" and case.is_whole)
        if timeout and not case.holds_somebody_up and not cannot_tell:
            self._watchdog.postpone()
            self._standby.keep(capture, now, on_disk=False) if capture.missing else self._standby.clear()
            return
        if timeout and case.is_only_slow and self._watchdog.excuse_work():
            self._audience.say(f"notice: {case.verdict.summary} Waiting on.")
            return
        if case.is_certain:
            case = Case(self._job, capture, "confirmed", now)
        self._timed_out |= timeout
        if current is not None and current.saved and (timeout or case.verdict.kind in ("hang", "crash")):
            before = current.verdict.summary
            # What a crash left behind must not replace the crash, nor a vaguer look a clear one.
            if not current.has_faults and (case.verdict.culprits or not current.verdict.culprits):
                current.add(capture)
                self._casualties.clear(now)
            if self._audience.signalled or (timeout and (not self._docket.shown or current.verdict.summary != before)):
                self._docket.show(current)
            self._audience.answer(current)
        else:
            self._file(case, now)
            if self._docket.case is case:
                self._casualties.clear(now)
        self._docket.follow(self._nodes.ranks(), now, moved=False)

    def _file(self, case: Case, now: float) -> None:
        """Makes a new incident of a case."""
        capture = case.capture
        if self._nodes.ranks() or self._nodes.unrecorded():
            self._call_roll(now, last_chance=True)
        if not case.saved:
            case.save()
        self._standby.clear_disk()
        if case.verdict.kind != "healthy" and (case.verdict.kind != "unknown" or capture.trigger == "timeout"):
            self._docket.open(case)
        if capture.trigger != "collect" or self._audience.signalled:
            self._docket.show(case)
        self._audience.answer(case)
        self._make_room(case)
        self._ask_for_more(case, now)

    def _ask_for_more(self, case: Case, now: float) -> None:
        """gdb takes seconds of a core, so it is for a rank that is known to be going nowhere."""
        capture = case.capture
        culprits = case.verdict.culprits if case.verdict.state == "confirmed" else ()
        stuck = {(c.host, c.pid) for c in culprits if c.cause not in ("busy", "exited")}
        suspects = tuple(p.id for p in capture.processes if (p.id.host, p.id.pid) in stuck)[:_MOST_SUSPECTS]
        children = tuple(p.id for p in capture.processes if p.child_of is not None and p.state != "exited")
        if capture.trigger not in ("fault", "stop") and (suspects or children):
            self._supplemented = case
            self._requests.take_supplement(children, suspects, now)

    def _make_room(self, case: Case) -> None:
        if case.folder is None:
            return
        for summary in self._retention.add(case.folder, is_a_fault=case.verdict.kind != "healthy"):
            say(f"only {summary.name} is kept of that incident, to stay within --max-incidents and --max-size.")

    def _add_consequences(self, now: float) -> None:
        if self._docket.case is not None and self._casualties:
            supplement, held = self._casualties.as_supplement(now)
            self._docket.case.add(supplement)
            self._requests.tell_all(Release(held), now)

    def _call_roll(self, now: float, *, last_chance: bool) -> None:
        if self._roll_call.said:
            return
        if line := self._roll_call.line(self._nodes.ranks(), self._nodes.unrecorded(), now, last_chance=last_chance):
            self._audience.say(line)
            if advice := self._roll_call.advice(self._nodes.ranks()):
                self._audience.say(advice)
