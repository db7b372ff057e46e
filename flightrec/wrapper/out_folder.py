"""Chooses where incidents go by default, and checks that they can be written there."""

import contextlib
import os
import tempfile
import threading
from pathlib import Path

from flightrec.runtime import printable, say
from flightrec.wrapper.containers import is_lost_with_container

_DEFAULT_OUT = Path("flightrec-out")

# In these, Slurm, PBS and LSF say which folder the job was submitted from.
_SUBMIT_FOLDER_VARIABLES = ("SLURM_SUBMIT_DIR", "PBS_O_WORKDIR", "LS_SUBCWD")


def default_out() -> Path:
    """Returns ./flightrec-out. If that would be lost with a container, the job's submit folder is tried for it."""
    if not is_lost_with_container(_DEFAULT_OUT):
        return _DEFAULT_OUT
    for variable in _SUBMIT_FOLDER_VARIABLES:
        folder = os.environ.get(variable)
        if folder and _can_keep_incidents(Path(folder)):
            return Path(folder) / _DEFAULT_OUT
    return _DEFAULT_OUT


def why_unwritable(out: Path) -> str | None:
    """Returns the reason why nothing can be written under `out`, or None if something can.

    It tries a write where the first one would be. It makes no folder, because a healthy job needs none.
    """
    try:
        with tempfile.TemporaryFile(dir=_nearest_existing(out), buffering=0) as file:
            file.write(b"x")
    except OSError as error:
        return error.strerror
    return None


def warn_if_unwritable(out: Path) -> None:
    """Checks `out` from another thread, so that a mount that hangs keeps no signal from the job."""
    # A limit may allow no more threads.
    with contextlib.suppress(RuntimeError):
        thread = threading.Thread(target=_check_and_warn, args=(out,), daemon=True)
        thread.start()


def _check_and_warn(out: Path) -> None:
    problem = why_unwritable(out)
    if problem:
        say(printable(f"warning: cannot write to {out} ({problem}), so verdicts are printed and not saved."))


def _can_keep_incidents(folder: Path) -> bool:
    is_writable_folder = os.path.isdir(folder) and os.access(folder, os.W_OK)
    return is_writable_folder and not is_lost_with_container(folder)


def _nearest_existing(path: Path) -> Path:
    while not os.path.lexists(path) and path != path.parent:
        path = path.parent
    return path
