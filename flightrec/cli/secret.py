"""The secret that `--collector` needs."""

import os

from flightrec.evidence.errors import InputError
from flightrec.runtime import SECRET_VARIABLE


def required_secret() -> str:
    if not (secret := os.environ.get(SECRET_VARIABLE)):
        raise InputError(f"--collector needs the job's secret in ${SECRET_VARIABLE}.")
    return secret
