"""`flightrec run`."""

import argparse
import os

from flightrec.cli.options import is_switched_on
from flightrec.evidence.errors import InputError
from flightrec.runtime import SECRET_VARIABLE, Job, say
from flightrec.wrapper import (
    default_naming,
    default_out,
    exec_command,
    is_fleeting,
    may_span_hosts,
    ports_of_the_job,
    run_job,
)

_NO_SECRET = f"warning: --collector needs a secret in ${SECRET_VARIABLE}, so other nodes are looked for under --out."
_PORT_TAKEN = "warning: --collector needs another port than the job's own, so other nodes are looked for under --out."


def main(options: argparse.Namespace) -> int:
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        raise InputError("no command to run. Try `flightrec run -- torchrun --nproc-per-node 4 train.py`.")
    if is_switched_on("FLIGHTREC_DISABLE"):
        exec_command(command)
    if options.on_hang == "kill" and options.timeout is None:
        raise InputError("--on-hang kill needs a number for --timeout: a guess must not end a job.")
    naming, collector = default_naming(command, os.environ, options.collector), options.collector
    if collector is not None and not os.environ.get(SECRET_VARIABLE):
        say(_NO_SECRET)
        collector = None
    if collector is not None and str(collector[1]) in ports_of_the_job(command, os.environ):
        say(_PORT_TAKEN)
        collector = None
    metrics = options.metrics
    if metrics is not None and str(metrics[1]) in ports_of_the_job(command, os.environ):
        say("warning: --metrics needs another port than the job's own, so none are served.")
        metrics = None
    shared = naming.shared or options.job is not None or options.collector is not None
    out = options.out or default_out()
    job = Job(
        name=options.job or naming.name,
        out=os.fsencode(out),
        out_is_fleeting=is_fleeting(out),
        ras=options.ras,
        timeout_s=options.timeout,
        on_hang=options.on_hang,
        hold_s=options.hold,
        collector=collector,
        shared=shared,
        announced=shared or may_span_hosts(command, os.environ),
        relay=naming.relay,
        on_incident=os.fsencode(options.on_incident or ""),
        cwd=os.getcwdb() if options.on_incident else b"/",
        metrics=metrics,
        most_incidents=options.max_incidents,
        most_bytes=options.max_size << 20,
    )
    return run_job(command, job, options.dump_signal)
