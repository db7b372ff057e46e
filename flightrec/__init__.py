"""A flight recorder for distributed training.

`step`, `phase`, `dump`, `analyze` and the command line are the public surface. The first three do nothing outside a
recorded job.
"""

import os
import sys

__all__ = ["__version__", "analyze", "dump", "phase", "step"]
__version__ = "0.1.0"


def _is_run_as_module() -> bool:
    """Returns whether this process is `python -m flightrec`, and has yet to reach `__main__`."""
    # Until Python has found the module, the first argument is "-m". An embedded Python may have no arguments.
    arguments = getattr(sys, "argv", [])
    if arguments[:1] != ["-m"]:
        return False
    # The original command line ends with the same arguments, but has the module's name in place of "-m".
    module = sys.orig_argv[-len(arguments)]
    return module in ("flightrec", "-mflightrec")


def _drop_current_folder_from_path() -> None:
    first = sys.path[0]
    if os.path.isdir(first) and os.path.samefile(first, os.curdir):
        del sys.path[0]


# `python -m` puts the current folder first on the path, where any file could take the place of a module.
# Python imports this package before its `__main__`, so this has to come before any other import.
if _is_run_as_module():
    _drop_current_folder_from_path()

from flightrec.api import analyze, dump, phase, step  # noqa: E402
