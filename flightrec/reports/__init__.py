"""Turns a verdict and its evidence into text, pages and traces."""

from flightrec.reports.files import html, preload_page, report_files
from flightrec.reports.lines import Line, show
from flightrec.reports.markdown import markdown
from flightrec.reports.redaction import redacted
from flightrec.reports.terminal import headline, terminal_report
from flightrec.reports.text import full_report
from flightrec.reports.top import top_screen
from flightrec.reports.trace import trace

__all__ = [
    "Line",
    "full_report",
    "headline",
    "html",
    "markdown",
    "preload_page",
    "redacted",
    "report_files",
    "show",
    "terminal_report",
    "top_screen",
    "trace",
]
