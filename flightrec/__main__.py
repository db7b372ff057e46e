"""`python -m flightrec`."""

import os
import sys

# `-m` has put the current folder first on the path, where any file could take the place of a module.
if os.path.isdir(sys.path[0]) and os.path.samefile(sys.path[0], os.curdir):
    del sys.path[0]

from flightrec._cli import main

sys.exit(main())
