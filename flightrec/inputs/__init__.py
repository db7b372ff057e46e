"""Turns the paths that a user gives into evidence."""

from flightrec.inputs.paths import evidence_at
from flightrec.inputs.stored import LoadedEvidence

__all__ = ["LoadedEvidence", "evidence_at"]
