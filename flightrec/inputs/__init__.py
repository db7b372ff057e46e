"""Turns the paths that a user gives into evidence."""

from flightrec.inputs.paths import load_evidence
from flightrec.inputs.stored import LoadedEvidence

__all__ = ["LoadedEvidence", "load_evidence"]
