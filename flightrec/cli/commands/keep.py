"""Private: what the hooks start on a node that has no wrapper, to keep an agent running there."""

import argparse
import contextlib
import os
import select
import signal
import socket

import msgspec

from flightrec.hooks import JOB_VARIABLE
from flightrec.runtime import SECRET_VARIABLE, Job, Runtime, Signals
from flightrec.wrapper import TEND_EVERY_S, Daemons, remove_dead


def main(options: argparse.Namespace) -> int:
    signals = Signals(survive=True)
    with contextlib.suppress(OSError):  # A task may be bound to one core, and needs that.
        os.sched_setaffinity(0, range(os.cpu_count() or 1))
    runtime = Runtime(options.runtime)
    daemons = Daemons(runtime, socket.socket(fileno=options.listener))
    try:
        job = msgspec.json.decode(bytes.fromhex(os.environ[JOB_VARIABLE]), type=Job)
        runtime.describe(job, os.environ.get(SECRET_VARIABLE, ""))
        daemons.tend()
        remove_dead()
        while not runtime.ended():
            select.select([signals.fd], [], [], TEND_EVERY_S)
            if signal.SIGUSR1 in signals.received():
                runtime.note_sigusr1()
            with contextlib.suppress(ChildProcessError):
                daemons.note_reaped(*os.waitpid(-1, os.WNOHANG))
            if not runtime.ended():
                daemons.tend()
        daemons.stop()
    finally:
        runtime.remove()
    return 0
