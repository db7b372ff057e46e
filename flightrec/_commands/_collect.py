"""`flightrec collect`."""

import argparse
import os
from pathlib import Path

from flightrec._commands._asking import asker
from flightrec._commands._collect_pid import collect_outsider, runtime_above
from flightrec._commands._live import Found
from flightrec._commands._output import present, print_verdict, refuse_unwritable
from flightrec._commands._stored import Piece
from flightrec._wrapper._out_folder import default_out
from flightrec.evidence._errors import InputError
from flightrec.evidence._wire import Collect, Collected


def main(options: argparse.Namespace) -> int:
    refuse_unwritable(options)
    runtime = runtime_above(options.pid) if options.pid else None
    whole = bool(options.html or options.trace or options.redact)
    if options.pid and runtime is None:
        answer = collect_outsider(options.pid, options.out or default_out(), options.job, ras=options.ras)
    else:
        ask = asker(options, Found(runtime.job().folder, runtime) if runtime else None)
        answer = ask(Collect(whole, options.ras), Collected)
    incident = Path(os.fsdecode(answer.incident)) if answer.incident else None
    if not whole:
        print_verdict(answer.verdict, incident, options)
    elif answer.capture is not None:
        present(Piece(incident, answer.verdict.state, answer.capture), options)
    elif incident is not None:
        present(Piece.load(incident), options)
    else:
        raise InputError("the evidence is too large to send, and could not be saved. Ask for the verdict alone.")
    return 0
