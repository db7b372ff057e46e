"""`python -m flightrec`."""

import sys

from flightrec._cli import main

sys.exit(main())
