"""The credentials that the job was started with. They are read only to be masked, and are never stored or sent."""

import contextlib
import os
from collections.abc import Iterable

import psutil

from flightrec.evidence.masking import credentials_in


def secrets_of(pids: Iterable[int]) -> set[str]:
    """Returns the credentials in these processes' command lines and environments.

    Those in the agent's own environment are included, because that came from the job's launch and can still be read
    after the job's processes have died.
    """
    secrets = credentials_in(os.environ, ())
    for pid in pids:
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            # These are two steps because the command line can be read even where the environment cannot.
            secrets |= credentials_in({}, process.cmdline())
            secrets |= credentials_in(process.environ(), ())
    return secrets
