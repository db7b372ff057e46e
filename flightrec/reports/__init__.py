"""Turns a verdict and its evidence into text, pages and traces."""

from flightrec.reports.files import html, preload_page, report_files
from flightrec.reports.lines import Line, show, show_beside_job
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
    "show_beside_job",
    "terminal_report",
    "top_screen",
    "trace",
]
