"""Turns what dying processes say, and their deaths, into faults for the collector."""

import dataclasses
import os
import signal
import socket
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Literal, Protocol

from msgspec.structs import replace

from flightrec.agent.faults.details import FaultDetails, without_details
from flightrec.agent.faults.faulthandler import Dump, dumps_of_the_dead
from flightrec.agent.faults.inbox import DumpWanted, Hello, Inbox, Letter, Reaped, Signalled, SignalReport, Uncaught
from flightrec.agent.processes.exit_watcher import ExitWatcher
from flightrec.agent.processes.procfs import mapped_file, thread_name
from flightrec.agent.processes.starts import Marks
from flightrec.agent.processes.watched import Watched
from flightrec.agent.stacks.sources import Sources
from flightrec.evidence.records import Fault, LateStacks, Process, ProcessId
from flightrec.runtime import Job, Runtime
from flightrec.transport import GRACE_S, Faulted, RankWarned, Stopping

_GLANCE_HOLDS_S = 5.0  # How long after a glance a death may still be put down to it.
_FATAL = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGKILL)
_REASONS: dict[tuple[int, int], str] = {
    (signal.SIGSEGV, 1): "address not mapped",
    (signal.SIGSEGV, 2): "access not permitted",
    (signal.SIGBUS, 1): "misaligned address",
    (signal.SIGBUS, 2): "no such page in a mapped file",
    (signal.SIGBUS, 4): "hardware memory error",
    (signal.SIGFPE, 1): "integer division by zero",
    (signal.SIGILL, 1): "illegal instruction",
    (signal.SIGILL, 2): "illegal instruction",
}


Notice = Faulted | RankWarned | Stopping


class Look(Protocol):
    def __call__(self, process: ProcessId, *, may_survive: bool) -> LateStacks: ...


@dataclasses.dataclass
class _DelegatedSignal:
    """A signal that went to somebody else's handler, which may or may not end the process."""

    report: SignalReport
    fault: Fault
    stacks: Future[LateStacks] | None
    owner: Watched | None
    survived: bool = False


class Faults:
    def __init__(
        self,
        runtime: Runtime,
        job: Job,
        inbox: Inbox,
        roster: ExitWatcher,
        look: Look,
        wake: Callable[[], None],
    ) -> None:
        self._runtime = runtime
        self._job = job
        self._inbox = inbox
        self._look = look
        self._wake = wake
        self._roster = roster
        self._workers = ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 4))
        self._outbox: deque[Future[Notice]] = deque()  # In the order of events, however long each takes.
        self._holds: dict[ProcessId, tuple[socket.socket, float]] = {}
        self._glances: dict[int, _DelegatedSignal] = {}
        self._stopping: tuple[float, int] | None = None  # Since when, and how many ranks had appeared by then.
        self._told: tuple[float, int] | None = None  # The same, but a signal to one rank counts too.
        self._entered, self._entered_at = 0, time.monotonic()
        self._details = FaultDetails()
        self._marks = Marks(runtime)
        self.dump_wanted = False
        self.has_lost_a_helper = False
        self.traced: set[ProcessId] = set()  # Dying, and captured already.

    @property
    def busy(self) -> bool:
        return bool(self._outbox or self._holds)

    @property
    def is_told_to_end(self) -> bool:
        """Until the job has started anew, or has gone on working after its grace period."""
        if self._told is None:
            return False
        since, newcomers = self._told
        return self._entered_at < since + GRACE_S and newcomers == self._roster.newcomers

    def follow(self, ranks: list[Process]) -> None:
        self._roster.follow(ranks)
        entered = sum(channel.entered for rank in ranks if rank.ring for channel in rank.ring.channels)
        if entered != self._entered:
            self._entered, self._entered_at = entered, time.monotonic()

    def poll(self, *, hurry: bool = False) -> Iterator[Notice]:
        letters = list(self._inbox.letters())
        self._roster.enrol()  # After that, so that every sender is known.
        self._marks.refresh()
        for letter in letters:
            if not self._read(letter):
                letter.link.close()
        self._count_the_dead(hurry=hurry)
        self.release([process for process, (_, until) in self._holds.items() if hurry or time.monotonic() > until])
        while self._outbox and self._outbox[0].done():
            yield self._outbox.popleft().result()

    def release(self, processes: Iterable[ProcessId] | None = None) -> None:
        for process in list(self._holds if processes is None else processes):
            if (hold := self._holds.pop(process, None)) is not None:
                hold[0].close()

    def _read(self, letter: Letter) -> bool:
        """Returns whether the sender is kept waiting."""
        match message := letter.message:
            case Hello():
                self._roster.greet(letter.pid, message)
            case Reaped() if (watched := self._roster.get(message.pid)) is not None:
                watched.status = message.status
                self._count_the_dead(hurry=False)  # Before whatever the launcher then does about it.
            case DumpWanted():
                self.dump_wanted = True
            case Signalled():
                self._signalled(letter.pid, message)
            case Uncaught():
                return self._uncaught(letter, message)
            case SignalReport(kind="survived") if letter.pid in self._glances:
                self._glances[letter.pid].survived = True
            case SignalReport(kind="warned"):
                self._warned(letter.pid)
            case SignalReport(kind="dying" | "glance" | "note"):
                return self._signal(letter, message)
        return False

    def _count_the_dead(self, *, hurry: bool) -> None:
        dead = list(self._roster.dead(hurry=hurry))
        for dump in dumps_of_the_dead(self._runtime):  # After that, so that every one of them has its dump.
            self._dumped(dump, {watched.process.id.pid: watched for watched in dead})
        for watched in dead:
            self._died(watched)

    def _signalled(self, sender: int, message: Signalled) -> None:
        name, ranks = _signal_name(message.signal), [w for w in self._roster.ranks() if w.died_at is None]
        for watched in ranks:
            pid = watched.process.id.pid
            watched.told_to_end |= sender in watched.ancestors and message.target in (pid, _group_of(pid))
        by_launcher = sender not in self._roster.wrappers
        told = sum(watched.told_to_end for watched in ranks)
        enough = len(ranks) if any(w.process.replica for w in ranks) else min(2, len(ranks))  # Replicas end apart.
        if not self._is_stopping() and (not by_launcher or told >= max(1, enough)):
            self._stop(Stopping(name, by_launcher))

    def _stop(self, stopping: Stopping) -> None:
        self._stopping = self._told = time.monotonic(), self._roster.newcomers
        self._post(stopping)
        self.release()

    def _warned(self, pid: int) -> None:
        watched = self._roster.get(pid)
        if watched is None or watched.told_to_end or self._is_stopping() or self._runtime.marked("killed"):
            return
        is_the_job = pid in self._roster.roots and not self._roster.has_ranks
        if watched.process.rank is not None or is_the_job:
            self._told = time.monotonic(), self._roster.newcomers
            self._post(RankWarned())

    def _post(self, notice: Notice) -> None:
        self._outbox.append(Future())
        self._outbox[-1].set_result(notice)

    def _is_stopping(self) -> bool:
        if self._stopping is None:
            return False
        since, newcomers = self._stopping
        return time.monotonic() - since < GRACE_S and newcomers == self._roster.newcomers

    def _uncaught(self, letter: Letter, message: Uncaught) -> bool:
        watched, owner = self._roster.identify(letter.pid, message.parent, message.started)
        nameless = message.spawned and watched.process.rank is None
        fault = replace(self._fault(watched, None if nameless else owner, "exception"), thread=message.thread)
        launching = any("/torch/distributed/run.py" in frame.file for frame in message.chain[0].frames)
        fault = replace(fault, rank=None) if launching else fault
        # A helper may fail in a healthy job, and a launcher that raises only repeats its ranks.
        main = watched.process.rank is not None or (letter.pid in self._roster.roots and not self._roster.has_ranks)
        if owner is None and not nameless:
            return False
        fault = replace(fault, exceptions=message.chain, minor=fault.minor or not (main or nameless))
        self._report(watched, owner, fault, None)
        return self._hold(letter, fault)

    def _signal(self, letter: Letter, report: SignalReport) -> bool:
        watched, owner = self._roster.identify(letter.pid, report.parent)
        fault = _with_signal(self._fault(watched, owner, "signal"), report)
        # A handler that passes a signal on loses its address, or turns it into an abort.
        earlier = self._glances.pop(letter.pid, None)
        if earlier and not earlier.survived and earlier.fault.thread == report.thread and _is_recent(earlier):
            fault, report = _with_signal(fault, earlier.report), dataclasses.replace(earlier.report, kind=report.kind)
        wanted = report.kind != "note" and (fault.helper or not fault.minor) and self._job.hold_s > 0
        stacks = self._workers.submit(self._look, fault.id, may_survive=report.kind != "dying") if wanted else None
        if report.kind == "dying":
            self._report(watched, owner, fault, stacks or (earlier.stacks if earlier else None))
            if not fault.helper:  # A helper's death harms no peer, and its parent may be timing it.
                return self._hold(letter, fault)
        else:
            self._glances[letter.pid] = _DelegatedSignal(
                report, fault, stacks or (earlier.stacks if earlier else None), owner
            )
        if stacks is not None:
            stacks.add_done_callback(lambda _: letter.link.close())
        return stacks is not None

    def _dumped(self, dump: Dump, dead: dict[int, Watched]) -> None:
        watched = dead.get(dump.pid.pid)
        if watched is not None and (watched.process.rank is not None or dump.pid.pid in self._roster.roots):
            owner: Watched | None = watched
        else:
            watched, owner = self._roster.identify(dump.pid.pid, dump.parent, dump.pid.started)
        fault = replace(self._fault(watched, owner, "signal"), signal=_signal_name(dump.signal), thread=dump.pid.pid)
        note = "the compiled crash handler is missing, so faulthandler gave Python frames only, after its death"
        found = self._workers.submit(lambda: LateStacks(fault.id, (Sources().stacks(dump.stacks, fault.id),), (note,)))
        self._report(watched, owner, fault, found)

    def _died(self, watched: Watched) -> None:
        pid, status = watched.process.id.pid, watched.status
        glance = self._glances.pop(pid, None)
        self.traced.discard(watched.process.id)
        number = os.WTERMSIG(status) if status is not None and os.WIFSIGNALED(status) else None
        if number == signal.SIGTERM and watched.is_task and not self._is_stopping():
            self._stop(Stopping("SIGTERM", by_launcher=False))  # No wrapper is there to hear the scheduler.
        if watched.reported or status == 0:
            return
        if glance and _is_recent(glance) and (not glance.survived or number == glance.report.signal):
            self._report(watched, glance.owner, glance.fault, glance.stacks)
            return
        alone = pid in self._roster.roots and not self._roster.has_ranks
        exiting = watched.process.ring is not None and watched.process.ring.exiting
        if (watched.process.rank is None and not (alone and number in _FATAL)) or (status is None and exiting):
            return
        fault = self._fault(watched, watched, "exit")
        dismissed = watched.process.pooled and number in (None, signal.SIGTERM, signal.SIGKILL)
        fault = replace(
            fault,
            signal=_signal_name(number) if number else "",
            status=os.WEXITSTATUS(status) if status is not None and number is None else None,
            minor=fault.minor or watched.told_to_end or status is None or dismissed,
            at_exit=exiting and number is not None,
        )
        self._report(watched, watched, fault, None)

    def _fault(self, watched: Watched, owner: Watched | None, how: Literal["signal", "exception", "exit"]) -> Fault:
        now, process = watched.died_at or time.monotonic(), watched.process
        alone = owner is not None and not self._roster.has_ranks
        rank = 0 if alone else owner.process.rank if owner else None
        child = owner is not None and owner is not watched
        ending = self._is_stopping() or self._runtime.marked("killed")
        helper = how == "signal" and not ending and (child or (rank is None and self._roster.is_bystander(watched)))
        return Fault(
            id=replace(process.id, attempt=owner.process.id.attempt if owner else process.id.attempt),
            how=how,
            at_s=round(now, 4),
            rank=rank,
            child=child,
            minor=ending or helper,
            helper=helper,
            calls_made=owner.process.calls_made if helper and owner else 0,
            stalled_s=round(max(0.0, now - self._entered_at), 1) if self._entered else 0.0,
            by_launcher=watched.told_to_end,
        )

    def _hold(self, letter: Letter, fault: Fault) -> bool:
        if fault.minor or fault.id in self._holds:
            return False
        self._holds[fault.id] = letter.link, time.monotonic() + self._job.hold_s
        return True

    def _report(self, watched: Watched, owner: Watched | None, fault: Fault, stacks: Future[LateStacks] | None) -> None:
        watched.reported = True
        self.has_lost_a_helper |= fault.helper
        if stacks is not None:
            self.traced.add(fault.id)
        rank, child_of = (None, owner.process.id) if fault.child and owner else (fault.rank, None)
        size, presumed = watched.process.world_size, watched.process.presumed
        process = Process(fault.id, "running", rank=rank, world_size=size, child_of=child_of, presumed=presumed)

        bare = Faulted(fault, process)

        def complete() -> Notice:
            try:
                return self._details.add(bare, watched, stacks)
            except Exception as error:  # That the process has failed matters more than how.
                return without_details(bare, f"its fault could not be described: {error!r}")

        self._outbox.append(self._workers.submit(complete))
        self._outbox[-1].add_done_callback(lambda _: self._wake())


def _with_signal(fault: Fault, report: SignalReport) -> Fault:
    bus_address = report.address if report.signal == signal.SIGBUS else None
    return replace(
        fault,
        signal=_signal_name(report.signal),
        reason=_REASONS.get((report.signal, report.code), ""),
        address=report.address,
        mapped_file=mapped_file(fault.id.pid, bus_address) if bus_address else "",
        sender=report.sender if report.sender not in (0, fault.id.pid) else None,
        thread=report.thread,
        thread_name=thread_name(fault.id.pid, report.thread),
        at_exit=report.exiting,
    )


def _is_recent(glance: _DelegatedSignal) -> bool:
    return time.monotonic() - glance.fault.at_s < _GLANCE_HOLDS_S


def _group_of(pid: int) -> int | None:
    try:
        return os.getpgid(pid)
    except OSError:
        return None


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
