"""The command line."""

from flightrec.cli.command_line import main

__all__ = ["main"]
