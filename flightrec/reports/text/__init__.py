"""`report.txt`: the conclusion, then every counter and every thread, with equal ones printed once."""

from flightrec.reports.text.report import full_report

__all__ = ["full_report"]
