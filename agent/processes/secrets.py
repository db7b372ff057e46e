"""The credentials that the job was started with. They are read only to be masked, and are never stored or sent."""

import contextlib
import os
from collections.abc import Iterable

import psutil

from flightrec.evidence.masking import credentials_in


def secrets_of(pids: Iterable[int]) -> set[str]:
    """With those in our own environment, which came from the job's launch and outlasts its processes."""
    found = credentials_in(os.environ, ())
    for pid in pids:
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            found |= credentials_in({}, process.cmdline())
            found |= credentials_in(process.environ(), ())
    return found
