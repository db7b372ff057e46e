"""The fault that is still going on, and what the job's standard error is told of it."""

from collections.abc import Callable, Mapping

from flightrec.collector.audience import Audience
from flightrec.collector.case import Case
from flightrec.evidence.records import Process
from flightrec.reports import headline, summary
from flightrec.runtime import Job


class Docket:
    def __init__(self, job: Job, audience: Audience, on_open: Callable[[Case], None]) -> None:
        self._job = job
        self._on_open = on_open
        self._audience = audience
        self.case: Case | None = None
        self.shown = False

    def open(self, case: Case, *, told: bool = False) -> None:
        """`told`: an earlier collector has told everybody of it."""
        self.case, self.shown = case, False
        if not told:
            self._on_open(case)

    def show(self, case: Case) -> None:
        self.shown = self.shown or case is self.case
        self._audience.print(summary(case.verdict, case.report, fleeting=self._job.out_is_fleeting))

    def follow(self, ranks: Mapping[int, Process], now: float, *, moved: bool) -> None:
        if self.case is not None and self.case.is_past(ranks):
            self.close()
        elif self.case is not None and self.case.has_moved_on(ranks, now, moved=moved):
            self.resolve(self.case)

    def close(self) -> None:
        """Ends the case without the job having got over it."""
        case, self.case = self.case, None
        if case is not None and case.verdict.state == "provisional":
            case.become("confirmed")

    def end(self, *, finished: bool) -> None:
        """The job has ended; `finished` if by itself, and with status 0."""
        case = self.case
        if case is None:
            return
        if finished and not case.was_interrupted:
            self.resolve(case)
            return
        self.close()
        if not case.saved:
            case.save()
            self.show(case)
        elif not self.shown and case.verdict.kind == "stopped":
            self.show(case)
        elif self._job.remind and case.verdict.kind != "stopped":
            # The launcher's last words have pushed it off the screen.
            report = [[(f"  Report: {case.report}", "")]] if case.report and not self._job.out_is_fleeting else []
            self._audience.print([headline(case.verdict), *report])

    def resolve(self, case: Case) -> None:
        self.case = None
        if case.saved:
            case.resolve()
        if self.shown:
            marked = f"; {case.folder} is marked resolved." if case.folder else "."
            self._audience.say(f"the job has moved on{marked}")
