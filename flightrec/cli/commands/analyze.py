"""`flightrec analyze`."""

import argparse

from flightrec.cli.output import present, refuse_unwritable
from flightrec.inputs import evidence_at


def main(options: argparse.Namespace) -> int:
    refuse_unwritable(options)
    present(evidence_at(options.paths), options)
    return 0
