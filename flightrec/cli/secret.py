"""Reads the secret that `--collector` needs."""

import os

from flightrec.evidence.errors import InputError
from flightrec.runtime import SECRET_VARIABLE


def required_secret() -> str:
    """Returns the job's secret. Raises InputError if the user has given none."""
    secret = os.environ.get(SECRET_VARIABLE)
    if not secret:
        raise InputError(f"--collector needs the job's secret in ${SECRET_VARIABLE}.")
    return secret
