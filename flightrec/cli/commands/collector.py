"""`flightrec collector` is a job's collector, either beside the job or standing alone on another host."""

import argparse
import os

from msgspec.structs import replace

from flightrec.cli.secret import required_secret
from flightrec.cli.serving import serve
from flightrec.collector import Collector
from flightrec.evidence.errors import InputError
from flightrec.runtime import Job, Runtime, SignalPipe, printable, say
from flightrec.transport import Heartbeat, Server, keys_of, where_to_listen
from flightrec.wrapper import default_out, is_lost_with_container

_WAIT_STEP_S = 1.0


def main(options: argparse.Namespace) -> int:
    stands_alone = options.collector is not None and options.runtime is None
    if stands_alone:
        _run_alone(options)
    else:
        _warn_of_unused_options(options)
        serve("collector", options, _run_beside_job)
    return 0


def _warn_of_unused_options(options: argparse.Namespace) -> None:
    is_started_by_hand = options.runtime is None
    has_own_settings = bool(options.on_incident or options.metrics)
    if is_started_by_hand and has_own_settings:
        say("warning: without --collector, this uses the job's own --on-incident and --metrics.")


def _run_beside_job(runtime: Runtime, job: Job, signals: SignalPipe) -> None:
    server = Server(runtime.address)
    # A collector that a user has started by hand has had no election.
    runtime.mark("elected")
    collector = Collector(server, runtime, job, signals)
    collector.run()


def _run_alone(options: argparse.Namespace) -> None:
    """Serves the first job to come, with that job's own limits."""
    host, port = options.collector
    server = _listen(host, port)
    say(printable(f"waiting for a job on {host}:{port}."))
    try:
        job = _wait_for_job(server, options.job)
        job = _with_local_settings(job, options)
        collector = Collector(server, None, job, SignalPipe(survive=False))
        collector.run()
    except KeyboardInterrupt:
        server.close()
        raise


def _listen(host: str, port: int) -> Server:
    keys = keys_of(required_secret())
    server = Server(None)
    try:
        address = where_to_listen(host, port)
        if address is None:
            raise OSError(0, "that is not this host, or the port is taken")
        server.listen(address, port, keys)
    except OSError as error:
        server.close()
        raise InputError(f"cannot listen on {host}:{port}: {error.strerror}.") from None
    return server


def _wait_for_job(server: Server, name: str | None) -> Job:
    """Returns the job of the first agent to send a heartbeat. With a name, agents of other jobs are passed over."""
    while True:
        server.wait(_WAIT_STEP_S)
        for _sender, message in server.received():
            if not isinstance(message, Heartbeat):
                continue
            if name is None or name == message.job.name:
                return message.job


def _with_local_settings(job: Job, options: argparse.Namespace) -> Job:
    """Returns the job with this command's own folder, command and port, since a peer must choose none on this host."""
    out = options.out or default_out()
    out = out.resolve()
    return replace(
        job,
        out=os.fsencode(out),
        out_is_temporary=is_lost_with_container(out),
        on_incident=os.fsencode(options.on_incident or ""),
        cwd=os.getcwdb(),
        metrics=options.metrics,
    )
