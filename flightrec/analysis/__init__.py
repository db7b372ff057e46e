"""Turns evidence into a verdict, with no clock, socket, process or file."""

from flightrec.analysis.failure_origin import origin_of_exception
from flightrec.analysis.job_overview import overview
from flightrec.analysis.merge import complements, is_partial, merged
from flightrec.analysis.own_errors import CAUSE
from flightrec.analysis.pipeline import analyze, judge

__all__ = ["CAUSE", "analyze", "complements", "is_partial", "judge", "merged", "origin_of_exception", "overview"]
