"""`flightrec keep` keeps the daemons running on a node that has no wrapper. Only the hooks start it."""

import argparse
import contextlib
import os
import select
import signal
import socket

import msgspec

from flightrec.hooks import JOB_VARIABLE
from flightrec.runtime import SECRET_VARIABLE, Job, Runtime, SignalPipe
from flightrec.wrapper import TEND_EVERY_S, Daemons, remove_dead_runtimes


def main(options: argparse.Namespace) -> int:
    signals = SignalPipe(survive=True)
    _allow_all_cpus()
    runtime = Runtime(options.runtime)
    daemons = Daemons(runtime, socket.socket(fileno=options.listener))
    try:
        runtime.store_job(_inherited_job(), os.environ.get(SECRET_VARIABLE, ""))
        daemons.tend()
        remove_dead_runtimes()
        _tend_until_job_ends(runtime, daemons, signals)
        daemons.stop()
    finally:
        runtime.remove()
    return 0


def _allow_all_cpus() -> None:
    # The task that has started this process may be bound to one core, and needs that core for itself.
    cpu_count = os.cpu_count() or 1
    with contextlib.suppress(OSError):
        os.sched_setaffinity(0, range(cpu_count))


def _inherited_job() -> Job:
    """Returns the settings that the wrapper, on another node, has put in the job's environment."""
    encoded = bytes.fromhex(os.environ[JOB_VARIABLE])
    return msgspec.json.decode(encoded, type=Job)


def _tend_until_job_ends(runtime: Runtime, daemons: Daemons, signals: SignalPipe) -> None:
    while not runtime.has_ended():
        select.select([signals.fd], [], [], TEND_EVERY_S)
        if signal.SIGUSR1 in signals.received():
            runtime.note_sigusr1()
        with contextlib.suppress(ChildProcessError):
            pid, status = os.waitpid(-1, os.WNOHANG)
            daemons.note_reaped(pid, status)
        # A daemon that has left because the job has ended must not be started again.
        if not runtime.has_ended():
            daemons.tend()
