"""The command line. Each command's module is imported only when it runs, so that `run` starts at once."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from flightrec import __version__
from flightrec.cli import options as options_module
from flightrec.evidence.errors import InputError
from flightrec.runtime import printable

_DESCRIPTION = "A flight recorder for distributed training: which rank, which line, why, and what to do next."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def _parser() -> _Parser:
    parser = _Parser(prog="flightrec", description=_DESCRIPTION, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"flightrec {__version__}")
    commands = parser.add_subparsers(dest="name", metavar="COMMAND", required=True)
    for name, (text, add_options) in options_module.COMMANDS.items():
        listed: dict[str, Any] = {"help": text} if text else {}
        add_options(commands.add_parser(name, description=text, allow_abbrev=False, **listed))
    return parser


def _fill_closed_streams() -> None:
    """Our own files must not land on descriptors 0 to 2. The job still finds them closed."""
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.open(os.devnull, os.O_RDWR), "w" if descriptor else "r"))  # noqa: SIM115


def main(argv: Sequence[str] | None = None) -> int:
    _fill_closed_streams()
    try:
        options = _parser().parse_args(argv)
        status: int = importlib.import_module(f"flightrec.cli.commands.{options.name}").main(options)
    except InputError as error:
        print(f"flightrec: error: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return status
