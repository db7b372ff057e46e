"""Tries both of the tap's kernels in the job's Python, and builds the native one if that is needed."""

import importlib.util
import shutil
import sys
from collections.abc import Iterator

from flightrec.cli.doctor.result import Result
from flightrec.cli.doctor.tap_build import TapError
from flightrec.cli.doctor.tap_trial import TapTrial

_PYTHON_KERNEL = "Recording collectives"
_NATIVE_KERNEL = "The native tap"
_CHECK_TORCH = "Check that torch.distributed works here by itself."
_COMPILE_THE_TAP = (
    "For the faster tap, install a C++20 compiler and Python's headers. Jobs are recorded without it too."
)


def check_taps(python: str | None) -> Iterator[Result]:
    trial = TapTrial(python or _guess_the_jobs_python())
    try:
        target = trial.find_target()
        if target is None:
            detail = f"{trial.python} has no torch: give the job's with --python"
            yield Result(_PYTHON_KERNEL, works=None, detail=detail)
            return
        expected = trial.run_python_kernel()
    except TapError as error:
        yield Result(_PYTHON_KERNEL, works=False, detail=str(error), remedy=_CHECK_TORCH)
        return
    yield Result(_PYTHON_KERNEL, works=True)

    try:
        path = trial.provide_native_kernel(target, expected)
    except TapError as error:
        yield Result(_NATIVE_KERNEL, works=False, detail=str(error), remedy=_COMPILE_THE_TAP)
        return
    yield Result(_NATIVE_KERNEL, works=True, detail=str(path))


def _guess_the_jobs_python() -> str:
    if importlib.util.find_spec("torch") is not None:
        return sys.executable
    return shutil.which("python3") or sys.executable
