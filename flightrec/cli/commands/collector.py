"""`flightrec collector`."""

import argparse
import os

from msgspec.structs import replace

from flightrec.cli.live import serve
from flightrec.cli.secret import required_secret
from flightrec.collector import Collector
from flightrec.evidence.errors import InputError
from flightrec.runtime import Job, Runtime, Signals, printable, say
from flightrec.transport import Heartbeat, Server, keys_of, where_to_listen
from flightrec.wrapper import default_out, is_fleeting


def main(options: argparse.Namespace) -> int:
    if options.collector is not None and options.runtime is None:
        return _stand_alone(options)
    return serve("collector", options, _beside_the_job)


def _beside_the_job(runtime: Runtime, job: Job, signals: Signals) -> None:
    link = Server(runtime.address)
    runtime.mark("elected")  # It may have been started by hand.
    Collector(link, runtime, job, signals).run()


def _stand_alone(options: argparse.Namespace) -> int:
    """Serves the first job to come, with that job's own limits."""
    (host, port), keys, link = options.collector, keys_of(required_secret()), Server(None)
    try:
        if (address := where_to_listen(host, port)) is None:
            raise OSError(0, "that is not this host, or the port is taken")
        link.listen(address, port, keys)
    except OSError as error:
        link.close()
        raise InputError(f"cannot listen on {host}:{port}: {error.strerror}.") from None
    say(printable(f"waiting for a job on {host}:{port}."))
    try:
        job = _with_our_settings(_first_job(link, options.job), options)
        Collector(link, None, job, Signals(survive=False)).run()
    except KeyboardInterrupt:
        link.close()
        raise
    return 0


def _with_our_settings(job: Job, options: argparse.Namespace) -> Job:
    """A peer chooses no command, port or folder on this host."""
    out = (options.out or default_out()).resolve()
    return replace(
        job,
        out=os.fsencode(out),
        out_is_fleeting=is_fleeting(out),
        on_incident=os.fsencode(options.on_incident or ""),
        cwd=os.getcwdb(),
        metrics=options.metrics,
    )


def _first_job(link: Server, name: str | None) -> Job:
    while True:
        link.wait(1.0)
        for _, message in link.received():
            if isinstance(message, Heartbeat) and name in (None, message.job.name):
                return message.job
