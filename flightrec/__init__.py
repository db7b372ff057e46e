"""A flight recorder for distributed training.

These four functions and the command line are the public surface. The first three do nothing outside a recorded job.
"""

import os
import sys

# `python -m flightrec` puts the current folder first on the path, where any file could take the place of a module.
# Python imports this package before its `__main__`, and until then the first argument is "-m".
if getattr(sys, "argv", [])[:1] == ["-m"] and sys.orig_argv[-len(sys.argv)] in ("flightrec", "-mflightrec"):  # noqa: SIM102
    if os.path.isdir(sys.path[0]) and os.path.samefile(sys.path[0], os.curdir):
        del sys.path[0]

from flightrec.api import analyze, dump, phase, step

__all__ = ["__version__", "analyze", "dump", "phase", "step"]
__version__ = "0.1.0"
