"""Parses the command line, and runs the command that it names."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from flightrec import __version__
from flightrec.cli.options.commands import COMMANDS
from flightrec.evidence.errors import InputError
from flightrec.runtime import printable

_DESCRIPTION = "A flight recorder for distributed training: which rank, which line, why, and what to do next."

_BAD_INPUT_STATUS = 2
_INTERRUPTED_STATUS = 130

# These are in the order of their descriptors.
_STREAM_MODES = {"stdin": "r", "stdout": "w", "stderr": "w"}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command, and returns the status with which to exit."""
    _fill_closed_streams()
    try:
        options = build_parser().parse_args(argv)
        return _run_command(options)
    except InputError as error:
        print(f"flightrec: error: {printable(str(error))}", file=sys.stderr)
        return _BAD_INPUT_STATUS
    except KeyboardInterrupt:
        return _INTERRUPTED_STATUS


def build_parser() -> argparse.ArgumentParser:
    """Returns the parser of the whole command line. It reads the FLIGHTREC_ variables now, for its defaults."""
    parser = _Parser(prog="flightrec", description=_DESCRIPTION, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"flightrec {__version__}")
    subparsers = parser.add_subparsers(dest="name", metavar="COMMAND", required=True)
    for command in COMMANDS:
        # argparse lists each command that is given any `help`, even an empty one.
        if command.is_private:
            subparser = subparsers.add_parser(command.name, allow_abbrev=False)
        else:
            subparser = subparsers.add_parser(
                command.name,
                help=command.description,
                description=command.description,
                allow_abbrev=False,
            )
        command.add_options(subparser)
    return parser


class _Parser(argparse.ArgumentParser):
    """Reports bad usage in one line, like all other bad input."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def _run_command(options: argparse.Namespace) -> int:
    # Only this command's module is imported, so that `run` starts the job at once.
    module = importlib.import_module(f"flightrec.cli.commands.{options.name}")
    status: int = module.main(options)
    return status


def _fill_closed_streams() -> None:
    """Opens /dev/null for each standard stream that is closed, so that no other file takes its descriptor.

    These descriptors are closed on exec, so the job still finds its streams closed.
    """
    for name, mode in _STREAM_MODES.items():
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, os.O_RDWR)
            setattr(sys, name, os.fdopen(descriptor, mode))
