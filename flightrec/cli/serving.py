"""Runs an agent or a collector for a job on this host."""

import argparse
import os
import sys
from collections.abc import Callable
from typing import NoReturn

from flightrec.cli.live_jobs import choose_local_job
from flightrec.evidence.errors import InputError
from flightrec.runtime import Daemon, Job, Runtime, SignalPipe, say


def serve(daemon: Daemon, options: argparse.Namespace, run: Callable[[Runtime, Job, SignalPipe], None]) -> NoReturn:
    """Makes this process the job's daemon, calls `run`, and exits when that returns."""
    # A daemon that a user has started by hand must be easy to end. One that flightrec has started ends with the job.
    is_started_by_flightrec = options.runtime is not None
    signals = SignalPipe(survive=is_started_by_flightrec)
    runtime = _choose_runtime(options)

    status = 0
    try:
        job = runtime.job()
        if not runtime.claim(daemon):
            raise InputError(f"job {job.name} has its {daemon} already.")
        run(runtime, job, signals)
    except InputError:
        raise
    except Exception as error:
        say(f"warning: the {daemon} failed; the job goes on: {error!r}")
        status = 1

    sys.stderr.flush()
    # An ordinary exit waits for threads, and one may be stuck on the file system that has hung the job.
    os._exit(status)


def _choose_runtime(options: argparse.Namespace) -> Runtime:
    if options.runtime is not None:
        return Runtime(options.runtime)
    return choose_local_job(options.out, options.job).runtime
