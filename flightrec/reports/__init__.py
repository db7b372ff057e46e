"""Turns a verdict and its evidence into text, pages and traces."""

from flightrec.reports.files import html, prepare, report_files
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
    "report_files",
    "show",
    "summary",
    "table",
    "trace",
]
