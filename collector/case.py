"""One fault and its one incident, from the first capture until the job moves on or ends."""

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from flightrec import analysis, storage
from flightrec.analysis import judge
from flightrec.evidence.records import Capture, Fault, Group, Process, ProcessId
from flightrec.evidence.verdict import State
from flightrec.progress import Wait, align, current_ranks, entered, expected_ranks
from flightrec.reports import report_files
from flightrec.runtime import Job, printable, say
from flightrec.storage import Incident, Part
from flightrec.transport import GRACE_S

# Peers run on for a moment after a rank has died, and a stopped job saves before it goes.
_GOES_ON_AFTER_S = {"fault": 3.0, "stop": GRACE_S}
_CERTAIN = ("wait-cycle", "collective-mismatch", "diverged", "mutex-deadlock", "duplicate-rank", "stuck-in-teardown")


class Case:
    def __init__(self, job: Job, capture: Capture, state: State, now: float) -> None:
        self._job = job
        self._incident = Incident(job.name, state, (capture,))
        self.not_before = now + _GOES_ON_AFTER_S.get(capture.trigger, 0.0)
        self._judge()
        self.folder: Path | None = None
        self._full = False
        self.was_interrupted = False
        self.saved = False  # Or tried to be.
        self._take_bearings()

    @classmethod
    def resume(cls, job: Job, ranks: Mapping[int, Process], now: float) -> "Case | None":
        """The job's latest incident, if it is about these very processes and has not been got over."""
        with contextlib.suppress(Exception):  # Whatever is wrong with that incident, the collector must go on.
            for folder in storage.numbered(job.folder, "incident")[-1:]:
                incident = storage.load(folder)
                case = cls(job, incident.latest(), incident.state, now)
                case._incident, case.folder, case.saved = incident, folder, True
                ours = {process.id for process in ranks.values()} & {process.id for process in case._ranks.values()}
                if ours and incident.state != "resolved" and case.verdict.kind not in ("healthy", "unknown"):
                    return case
        return None

    @staticmethod
    def filed_faults(job: Job) -> set[tuple[ProcessId, str]]:
        """Those of the job's latest incident. An agent that did not hear of its filing tells them again."""
        with contextlib.suppress(Exception):  # Whatever is wrong with that incident, the collector must go on.
            for folder in storage.numbered(job.folder, "incident")[-1:]:
                return {(fault.id, fault.how) for fault in storage.load(folder).latest().faults}
        return set()

    @property
    def capture(self) -> Capture:
        return self._incident.latest()

    @property
    def report(self) -> Path | None:
        return storage.report_in(self.folder)

    @property
    def holds_somebody_up(self) -> bool:
        verdict = self.verdict
        certain = verdict.kind == "crash" or verdict.cause in (*_CERTAIN, "phase-overran")
        return bool(verdict.waiting or verdict.culprits) or certain

    @property
    def is_unanalysed(self) -> bool:
        return self.verdict.cause == analysis.CAUSE

    @property
    def blames_outside_a_phase(self) -> bool:
        """Or names nobody, though ranks wait."""
        overrun = {number for number, p in self._ranks.items() if 0 < (p.phase_limit_s or 0) < p.phase_age_s}
        blamed = {culprit.rank for culprit in self._numbered.culprits}
        return not blamed & overrun if blamed else bool(self.verdict.waiting) and not overrun

    @property
    def is_whole(self) -> bool:
        return bool(self.capture.processes) and not self.capture.missing

    @property
    def lacks_ranks(self) -> bool:
        return not expected_ranks(self._ranks) <= self._ranks.keys()

    @property
    def is_certain(self) -> bool:
        """Whether no amount of waiting can end it."""
        return self.verdict.cause in _CERTAIN and self.verdict.cause != "stuck-in-teardown"

    @property
    def is_only_slow(self) -> bool:
        return bool(self.verdict.culprits) and all(c.cause == "busy" for c in self.verdict.culprits)

    @property
    def has_faults(self) -> bool:
        return self.capture.trigger == "stop" or any(not fault.minor for fault in self.capture.faults)

    def concerns(self, fault: Fault, ranks: Mapping[int, Process]) -> bool:
        replicated = any(process.replica for process in self._ranks.values())
        return (fault.id.attempt == self.verdict.attempt or replicated) and not self._has_regrouped(ranks)

    def add(self, part: Part, *, hurry: bool = False) -> None:
        if self._full:
            return
        self._incident = replace(self._incident, parts=(*self._incident.parts, part))
        if self.folder is not None:
            with contextlib.suppress(OSError):  # Saving the rest will say so.
                storage.add_evidence(self.folder, self._incident, hurry=hurry)
        self._judge()
        if isinstance(part, Capture):
            self._take_bearings()
        if self.saved:
            self.save(hurry=hurry)

    def interrupt(self, now: float) -> None:
        """The job has been told to end while it was stuck. What it does on its way out does not undo that."""
        self.not_before = now + GRACE_S
        self.was_interrupted = True
        if self.verdict.state == "provisional":
            self.become("confirmed", hurry=True)

    def become(self, state: State, *, hurry: bool = False) -> None:
        self._incident = replace(self._incident, state=state)
        self._judge()
        self.save(hurry=hurry)

    def _judge(self) -> None:
        judgement = judge(self.capture, self._incident.state)
        self.verdict, self._numbered = judgement.verdict, judgement.in_one_row

    def _take_bearings(self) -> None:
        """Notes where the ranks stand, and what would show that the job has moved on."""
        self._ranks, _ = current_ranks(self.capture.processes)
        involved = {rank for waiting in self._numbered.waiting for rank in (*waiting.ranks, *waiting.waits_for)}
        culprits = {culprit.rank for culprit in self._numbered.culprits if culprit.rank is not None}
        self._involved = involved | culprits or set(self._ranks)
        hung = self._ranks if self.verdict.kind == "hang" else {}  # A late arrival undoes no crash.
        # On a large job this takes a while, and the verdict need not wait for it.
        self._awaited = functools.cache(lambda: [w for w in align(hung) if w.absent and w.rank in involved])

    def resolve(self) -> None:
        """The job has moved on. What was only provisional was a pause, and no incident."""
        was_provisional = self.verdict.state == "provisional"
        self.become("resolved")
        if was_provisional and self.folder is not None:
            try:
                self.folder = storage.demote(self.folder)
            except OSError as error:
                say(printable(f"warning: cannot rename {self.folder}: {error.strerror}."))

    def save(self, *, hurry: bool = False) -> None:
        self.saved = True
        content = self._incident, self.verdict, report_files(self._job.name, self.verdict, self.capture)
        try:
            if self.folder is None:
                self.folder = storage.create(self._job.folder, *content, hurry=hurry)
            else:
                storage.update(self.folder, *content, hurry=hurry)
            if not hurry:
                self._full = storage.size_of(self.folder) > self._job.most_bytes // 2
        except OSError as error:
            say(printable(f"warning: cannot save the incident in {self._job.out_folder}: {error.strerror}."))

    def draft(self, parent: Path) -> Path:
        report = report_files(self._job.name, self.verdict, self.capture)
        return storage.draft(parent, self._incident, self.verdict, report, hurry=True)

    def publish(self, draft: Path) -> bool:
        with contextlib.suppress(OSError):
            self.folder, self.saved = storage.publish(draft, self._job.folder), True
        return self.saved

    def is_past(self, ranks: Mapping[int, Process]) -> bool:
        """Whether other processes have taken the place of those that it is about."""
        if {p.id for p in ranks.values()} & {p.id for p in self._ranks.values()}:
            return False
        # Another node's ranks may only have been heard of late.
        known = {rank for node in self.capture.missing for rank in node.ranks} | self._ranks.keys()
        return bool(ranks) and (not self.lacks_ranks or bool(known & ranks.keys()))

    def has_moved_on(self, ranks: Mapping[int, Process], now: float, *, moved: bool) -> bool:
        """Whether the hang has ended. Waiters that time out move too, so movement alone does not say so."""
        if self._has_regrouped(ranks):
            return True
        if now < self.not_before or any(ranks[r].state == "exited" for r in self._involved & ranks.keys()):
            return False
        if self._awaited() and all(_has_arrived(wait, ranks) for wait in self._awaited()):
            return True
        if len(self._ranks) == 1 and not self.lacks_ranks and self.capture.trigger != "fault":
            return moved  # Alone, any activity counts.
        return self.have_called(ranks) or self._have_run(ranks)

    def ended_in_it(self, ranks: Mapping[int, Process]) -> bool:
        """Whether the ranks have ended with no further call, and those that others were held for never came."""
        held = any(wait.channel.kind == "collective" for wait in self._awaited())
        if not held or any(process.pooled for process in self._ranks.values()):
            return False
        return all(
            rank in ranks and ranks[rank].calls_made == process.calls_made for rank, process in self._ranks.items()
        )

    def _has_regrouped(self, ranks: Mapping[int, Process]) -> bool:
        """Whether those that are left work on in a group that was made since, as replicas do."""
        blamed = {culprit.rank for culprit in self._numbered.culprits}
        left = [(p, ranks[n]) for n, p in self._ranks.items() if p.replica and n not in blamed and n in ranks]
        left = [(then, now) for then, now in left if then.id == now.id and now.state != "exited"]
        return bool(left) and all(_groups_in_use(now) - _groups_in_use(then, 0) for then, now in left)

    def _have_run(self, ranks: Mapping[int, Process]) -> bool:
        """With no counters: whether every waiter has come out of the call that it was in."""
        waiters = [rank for waiting in self._numbered.waiting for rank in waiting.ranks]
        ages = [(ranks[r].still_s if r in ranks else None, self._ranks[r].still_s) for r in waiters]
        over = all(now is not None and then is not None and now < then for now, then in ages)
        return self.verdict.kind == "hang" and bool(ages) and over

    def have_called(self, ranks: Mapping[int, Process]) -> bool:
        return all(
            rank in ranks and rank in self._ranks and ranks[rank].calls_made > self._ranks[rank].calls_made
            for rank in self._involved
        )


def _has_arrived(wait: Wait, ranks: Mapping[int, Process]) -> bool:
    kind, peer = {"send": ("recv", wait.rank), "recv": ("send", wait.rank)}.get(wait.channel.kind, ("collective", None))
    return all(
        rank in ranks and entered(ranks[rank], wait.channel.group, kind, peer) >= wait.seq for rank in wait.absent
    )


def _groups_in_use(process: Process, calls: int = 2) -> set[Group]:
    """The second call shows that the first came back."""
    channels = process.ring.channels if process.ring else ()
    return {channel.group for channel in channels if channel.entered >= calls}
