"""`flightrec collect`."""

import argparse
import os
from pathlib import Path

from flightrec.cli.asking import asker
from flightrec.cli.commands.collect_pid import collect_outsider, runtime_above
from flightrec.cli.live import Found
from flightrec.cli.output import present, print_verdict, refuse_unwritable
from flightrec.evidence.errors import InputError
from flightrec.inputs import LoadedEvidence
from flightrec.transport import Collect, Collected
from flightrec.wrapper import default_out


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
        present(LoadedEvidence(incident, answer.verdict.state, answer.capture), options)
    elif incident is not None:
        present(LoadedEvidence.load(incident), options)
    else:
        raise InputError("the evidence is too large to send, and could not be saved. Ask for the verdict alone.")
    return 0
