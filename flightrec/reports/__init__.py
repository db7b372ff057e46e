"""Turns a verdict and its evidence into text, pages and traces."""

from flightrec.reports.files import html, prepare, reports_of
from flightrec.reports.lines import Line, show
from flightrec.reports.markdown import markdown
from flightrec.reports.redaction import redacted
from flightrec.reports.terminal import headline, summary
from flightrec.reports.text import full_report
from flightrec.reports.top import table
from flightrec.reports.trace import trace

__all__ = [
    "Line",
    "full_report",
    "headline",
    "html",
    "markdown",
    "prepare",
    "redacted",
    "reports_of",
    "show",
    "summary",
    "table",
    "trace",
]
