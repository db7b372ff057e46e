"""`flightrec analyze` prints the verdict from files."""

import argparse

from flightrec.cli.output import present
from flightrec.cli.output_paths import check_output_paths
from flightrec.inputs import load_evidence


def main(options: argparse.Namespace) -> int:
    check_output_paths(options.html, options.trace, inputs=options.paths)
    evidence = load_evidence(options.paths)
    present(evidence, options)
    return 0
