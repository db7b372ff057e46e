"""Adds settings, which are the options that a variable can stand in for. `--on-hang` has FLIGHTREC_ON_HANG."""

import os
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable

_SWITCHED_OFF = ("", "0", "false", "no")


def add_setting(
    parser: ArgumentParser,
    flag: str,
    *,
    metavar: str,
    parse: Callable[[str], object],
    help: str,
    default: str | None = None,
) -> None:
    """Adds an option with a value. The flag wins over the variable, and the variable over `default`."""
    variable = _variable_for(flag)
    from_variable = os.environ.get(variable) or None

    def parse_and_name_source(text: str) -> object:
        try:
            return parse(text)
        except ArgumentTypeError as error:
            # argparse parses the default only if the flag is absent, and passes that very string.
            if text is from_variable:
                raise ArgumentTypeError(f"{error} (from {variable})") from None
            raise

    sources = f"${variable}"
    if default:
        sources = f"default: {default}; {sources}"
    parser.add_argument(
        flag,
        metavar=metavar,
        type=parse_and_name_source,
        default=from_variable or default,
        help=f"{help} ({sources})",
    )


def add_switch(parser: ArgumentParser, flag: str, *, help: str) -> None:
    """Adds an option with no value, which either the flag or the variable turns on."""
    variable = _variable_for(flag)
    parser.add_argument(
        flag,
        action="store_true",
        default=is_switched_on(variable),
        help=f"{help} (${variable})",
    )


def is_switched_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() not in _SWITCHED_OFF


def _variable_for(flag: str) -> str:
    name = flag.removeprefix("--").replace("-", "_")
    return f"FLIGHTREC_{name.upper()}"
