"""`flightrec doctor`: tries what flightrec needs of this host or of a process, and says how to fix what fails."""

import argparse
import contextlib
import shutil
import sys
from collections.abc import Iterator

from flightrec.cli.commands.collect_pid import living_process
from flightrec.cli.doctor.host_checks import check_host
from flightrec.cli.doctor.result import Result
from flightrec.cli.doctor.stack_checks import check_stack_tools
from flightrec.evidence.errors import InputError
from flightrec.reports import Line, show
from flightrec.wrapper import default_out

_MARK_AND_STYLE = {
    True: ("ok     ", "green"),
    False: ("NO     ", "bold red"),
    None: ("untried", "dim"),
}
_NAME_WIDTH = 31


def main(options: argparse.Namespace) -> int:
    pids = [living_process(pid).pid for pid in options.pid or ()]
    if options.python is not None and not shutil.which(options.python):
        raise InputError(f"--python: {options.python} is no program.")

    failures = []
    for result in _run_checks(pids, options):
        _print_result(result)
        if result.works is False:
            failures.append(result)
    _print_conclusion(failures)
    return 1 if any(failure.is_essential for failure in failures) else 0


def _run_checks(pids: list[int], options: argparse.Namespace) -> Iterator[Result]:
    if pids:
        for pid in pids:
            yield from check_stack_tools(pid)
    else:
        yield from check_host(options.out or default_out(), options.python)


def _print_result(result: Result) -> None:
    mark, style = _MARK_AND_STYLE[result.works]
    _print_line(
        [
            (f"{mark} ", style),
            (result.what.ljust(_NAME_WIDTH), ""),
            (result.detail, "dim"),
        ]
    )


def _print_conclusion(failures: list[Result]) -> None:
    if not failures:
        _print_line([("Everything that was tried works.", "bold")])
        return
    remedies = [failure.remedy for failure in failures if failure.remedy]
    for remedy in dict.fromkeys(remedies):
        _print_line([("Next: ", "bold cyan"), (remedy, "")])


def _print_line(line: Line) -> None:
    with contextlib.suppress(BrokenPipeError):
        show([line], sys.stdout)
