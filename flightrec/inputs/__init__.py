"""Turns the paths that a user gives into evidence."""

from flightrec.inputs.paths import evidence_at
from flightrec.inputs.stored import Piece

__all__ = ["Piece", "evidence_at"]
