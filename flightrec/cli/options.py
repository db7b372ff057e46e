"""Every command's options, and the variables that stand in for them."""

import argparse
import math
import os
import re
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

Parser = argparse.ArgumentParser

_JOB_NAME = re.compile(r"\w[\w.+=@-]{0,99}", re.ASCII)
_ADDRESS = re.compile(r"(?:(?P<name>\w[\w.-]*)|\[(?P<ipv6>[0-9A-Fa-f:.]+)\]):(?P<port>\d{1,5})", re.ASCII)
_NOT_FOR_DUMPS = ("KILL", "STOP", "CHLD", "CONT", "SEGV", "BUS", "FPE", "ILL")


def _timeout(text: str) -> float | None:
    if text == "auto":
        return None
    if not 0 < _number(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is neither `auto` nor a number of seconds above 0")
    return float(text)


def _hold(text: str) -> float:
    if not 0 <= _number(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds, from 0")
    return float(text)


def _count(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and 0 < int(text[:20]) < 1 << 31):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _on_hang(text: str) -> str:
    if text not in ("report", "kill"):
        raise argparse.ArgumentTypeError(f"{text!r} is neither `report` nor `kill`")
    return text


def _job_name(text: str) -> str:
    if not _JOB_NAME.fullmatch(text):
        raise argparse.ArgumentTypeError(f"{text!r} cannot name a folder: use up to 100 letters, digits and ._-+=@")
    return text


def _folder(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("the name is empty")
    return Path(text)


def _address(text: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(text)
    if match is None or not 0 < int(match["port"]) < 65536:
        raise argparse.ArgumentTypeError(f"{text!r} is not HOST:PORT, with a port from 1 to 65535")
    return match["name"] or match["ipv6"], int(match["port"])


def _pids(text: str) -> list[int]:
    """With commas or spaces too, as `pgrep -d,` and `pidof` give them."""
    words = text.replace(",", " ").split()
    if not words or not all(word.isascii() and word.isdecimal() and 0 < int(word) < 1 << 31 for word in words):
        raise argparse.ArgumentTypeError(f"{text!r} is no pid")
    return list(map(int, words))


def _signal(text: str) -> int:
    try:
        number = (
            signal.Signals(int(text)) if text.isdecimal() else signal.Signals["SIG" + text.upper().removeprefix("SIG")]
        )
    except (KeyError, ValueError):
        raise argparse.ArgumentTypeError(f"{text!r} is no signal; try USR1 or USR2") from None
    if number.name.removeprefix("SIG") in _NOT_FOR_DUMPS:
        raise argparse.ArgumentTypeError(f"{number.name} cannot be used for this; try USR1 or USR2")
    return int(number)


def _setting(
    parser: Parser, flag: str, metavar: str, parse: Callable[[str], Any], default: str | None, text: str
) -> None:
    variable = "FLIGHTREC_" + flag.removeprefix("--").replace("-", "_").upper()
    inherited = os.environ.get(variable) or None

    def parse_naming_the_variable(value: str) -> Any:
        try:
            return parse(value)
        except argparse.ArgumentTypeError as error:
            raise argparse.ArgumentTypeError(f"{error} (from {variable})" if value is inherited else error) from None

    suffix = f"(default: {default}; ${variable})" if default else f"(${variable})"
    parser.add_argument(
        flag,
        metavar=metavar,
        type=parse_naming_the_variable,
        default=inherited or default,
        help=f"{text} {suffix}",
    )


def _run(parser: Parser) -> None:
    parser.usage = "flightrec run [options] -- COMMAND..."
    parser.epilog = "Example: flightrec run --timeout 60 -- torchrun --nproc-per-node 4 train.py"
    _setting(parser, "--out", "DIR", _folder, None, "where incidents go (default: ./flightrec-out)")
    _setting(parser, "--timeout", "SECONDS|auto", _timeout, "auto", "how long a rank may wait while nothing moves")
    _setting(
        parser,
        "--on-hang",
        "report|kill",
        _on_hang,
        "report",
        "leave a hung job running, or end it with status 124",
    )
    _setting(
        parser, "--hold", "SECONDS", _hold, "10", "the longest that a dying process waits for its capture; 0 is off"
    )
    _setting(parser, "--job", "NAME", _job_name, None, "the job's name, and its folder under --out")
    _collector_address(parser, "where the nodes meet, if they share no --out")
    _setting(
        parser,
        "--dump-signal",
        "SIG",
        _signal,
        None,
        "capture the job on this signal instead of forwarding it",
    )
    _notifications(parser)
    _ras(parser)
    _setting(parser, "--max-incidents", "N", _count, "20", "keep the evidence of so many incidents of this run")
    _setting(parser, "--max-size", "MB", _count, "1024", "and no more than so much in all")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND", help="any launcher or script")


def _notifications(parser: Parser) -> None:
    text = "a shell command for each confirmed incident; it gets $FLIGHTREC_INCIDENT, and the verdict as input"
    _setting(parser, "--on-incident", "COMMAND", str, None, text)
    text = "serve Prometheus metrics there, on the collector's node"
    _setting(parser, "--metrics", "HOST:PORT", _address, None, text)


def _ras(parser: Parser) -> None:
    text = "also ask NCCL's RAS, which can crash the job ($FLIGHTREC_RAS)"
    parser.add_argument("--ras", action="store_true", default=is_switched_on("FLIGHTREC_RAS"), help=text)


def is_switched_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() not in ("", "0", "false", "no")


def _collector_address(parser: Parser, text: str) -> None:
    _setting(parser, "--collector", "HOST:PORT", _address, None, f"{text}; needs $FLIGHTREC_SECRET")


def _which_job(parser: Parser) -> None:
    _setting(parser, "--out", "DIR", _folder, None, "choose the job that writes to this folder")
    _setting(parser, "--job", "NAME", _job_name, None, "choose the job with this name")


def _outputs(parser: Parser) -> None:
    forms = parser.add_mutually_exclusive_group()
    forms.add_argument("--json", action="store_true", help="print the verdict alone, as JSON")
    forms.add_argument("--markdown", action="store_true", help="print a short report to paste into an issue")
    parser.add_argument("--html", metavar="FILE", type=_folder, help="write the report as one page too")
    parser.add_argument("--trace", metavar="FILE", type=_folder, help="write the collectives as a trace for Perfetto")
    parser.add_argument("--redact", action="store_true", help="replace user names, hosts and home paths in all output")


def _top(parser: Parser) -> None:
    _which_job(parser)
    _collector_address(parser, "choose the job whose collector is there")


def _collect(parser: Parser) -> None:
    _top(parser)
    text = "a launcher or rank that was not started under flightrec, with its descendants; several with commas"
    parser.add_argument("--pid", type=_pids, help=text)
    _ras(parser)
    _outputs(parser)


def _analyze(parser: Parser) -> None:
    parser.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        type=_folder,
        help="an incident, a log, a dump or a RAS report, or a folder of them; - is standard input",
    )
    _outputs(parser)


def _demo(parser: Parser) -> None:
    parser.add_argument("example", nargs="?", default="http_reply", metavar="NAME", help="(default: %(default)s)")
    parser.add_argument("--list", action="store_true", help="list the examples")
    _setting(parser, "--out", "DIR", _folder, "./flightrec-out", "where the incident goes")


def _daemon(parser: Parser) -> None:
    _which_job(parser)
    parser.add_argument("--runtime", type=Path, help=argparse.SUPPRESS)  # Private: how `run` starts it.
    parser.add_argument("--listener", type=int, help=argparse.SUPPRESS)


def _collector(parser: Parser) -> None:
    _daemon(parser)
    _collector_address(parser, "listen there for a job on other hosts")
    _notifications(parser)


def _doctor(parser: Parser) -> None:
    _setting(parser, "--out", "DIR", _folder, None, "where incidents would go (default: ./flightrec-out)")
    parser.add_argument("--pid", type=_pids, help="try the tracers on this process, and not on one of its own")
    text = "the job's Python, to build the native tap for (default: flightrec's own if it has torch, else PATH's)"
    parser.add_argument("--python", metavar="PATH", help=text)


# One with no description is private.
COMMANDS: dict[str, tuple[str, Callable[[Parser], None]]] = {
    "run": ("Run a launcher or script under the recorder, with no edit to the job.", _run),
    "collect": ("Capture a live job now and print the verdict.", _collect),
    "analyze": (
        "Print the verdict from files: incidents, job logs, Flight Recorder dumps, NCCL RAS reports.",
        _analyze,
    ),
    "top": ("Show a live job's ranks, every second. Piped, it prints one snapshot.", _top),
    "demo": ("Run a real 4-rank job with a fault in it, and diagnose it. Needs torch.", _demo),
    "doctor": ("Try each capability on this host, build the native tap, and say how to get the rest.", _doctor),
    "agent": ("Be a live job's agent on this node. `run` starts one, and replaces it if it dies.", _daemon),
    "collector": ("Be a job's collector. `run` starts one, unless this listens at its --collector.", _collector),
    "keep": ("", _daemon),
}
