"""Runs the command line, as `python -m flightrec`."""

import sys

from flightrec.cli import main

sys.exit(main())
