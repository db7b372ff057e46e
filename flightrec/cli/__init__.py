"""The command line: its options, and one module for each command."""

from flightrec.cli.command_line import main

__all__ = ["main"]
