"""What one of the doctor's checks has found."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Result:
    what: str
    works: bool | None  # None if it was not tried.
    detail: str = ""
    remedy: str = ""  # It is shown only after a failure.
    is_essential: bool = False  # If it fails, so does the command.
