"""The reports that an incident holds."""

from flightrec.evidence.records import Capture
from flightrec.evidence.verdict import Verdict
from flightrec.reports.text import full_report
from flightrec.runtime import printable, say
from flightrec.storage import PAGE, REPORT


def report_files(job: str, verdict: Verdict, capture: Capture) -> dict[str, str]:
    """It never raises, because the evidence matters more than its reports."""
    reports = {REPORT: f"flightrec: {verdict.kind.upper()}. {printable(verdict.summary)}\n"}
    for name, render in ((REPORT, full_report), (PAGE, html)):
        try:
            reports[name] = render(job, verdict, capture)
        except Exception as error:
            say(printable(f"warning: cannot make {name}: {error!r}"))
    return reports


def html(title: str, verdict: Verdict, capture: Capture) -> str:
    from flightrec.reports.html.page import page

    return page(title, verdict, capture)


def prepare() -> None:
    """For where an incident may have to be written within milliseconds."""
    from flightrec.reports.html.page import template

    template()
