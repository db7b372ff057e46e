"""`flightrec doctor`."""

import argparse
import contextlib
import shutil
import sys

from flightrec.cli.commands.collect_pid import living
from flightrec.cli.doctor.checks import Result, examine_host, examine_process
from flightrec.evidence.errors import InputError
from flightrec.reports import Line, show
from flightrec.wrapper import default_out

_MARKS = {True: ("ok     ", "green"), False: ("NO     ", "bold red"), None: ("untried", "dim")}


def main(options: argparse.Namespace) -> int:
    pids = [living(pid).pid for pid in options.pid or ()]
    results: list[Result] = []
    if options.python is not None and not shutil.which(options.python):
        raise InputError(f"--python: {options.python} is no program.")
    of_pids = (result for pid in pids for result in examine_process(pid))
    for result in of_pids if pids else examine_host(options.out or default_out(), options.python):
        results.append(result)
        mark, style = _MARKS[result.works]
        _print([(f"{mark} ", style), (f"{result.what:<31}", ""), (result.detail, "dim")])
    failed = [result for result in results if result.works is False]
    for remedy in dict.fromkeys(result.remedy for result in failed if result.remedy):
        _print([("Next: ", "bold cyan"), (remedy, "")])
    if not failed:
        _print([("Everything that was tried works.", "bold")])
    return int(any(result.essential for result in failed))


def _print(line: Line) -> None:
    with contextlib.suppress(BrokenPipeError):
        show([line], sys.stdout)
