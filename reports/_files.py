"""The reports that an incident holds."""

from flightrec.evidence._daemon import say
from flightrec.evidence._incident import PAGE, REPORT
from flightrec.evidence._records import Capture
from flightrec.evidence._verdict import Verdict
from flightrec.reports._full import full_report
from flightrec.reports._lines import inert


def reports_of(job: str, verdict: Verdict, capture: Capture) -> dict[str, str]:
    """It never raises, because the evidence matters more than its reports."""
    reports = {REPORT: f"flightrec: {verdict.kind.upper()}. {inert(verdict.summary)}\n"}
    for name, render in ((REPORT, full_report), (PAGE, html)):
        try:
            reports[name] = render(job, verdict, capture)
        except Exception as error:
            say(inert(f"warning: cannot make {name}: {error!r}"))
    return reports


def html(title: str, verdict: Verdict, capture: Capture) -> str:
    from flightrec.reports._html._page import page  # Jinja is slow to import, and a healthy job never needs it.

    return page(title, verdict, capture)


def prepare() -> None:
    """For where an incident may have to be written within milliseconds."""
    from flightrec.reports._html._page import template

    template()
