"""Finding the live job that a command is about."""

import argparse
import contextlib
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from flightrec import wrapper
from flightrec.evidence.errors import InputError
from flightrec.runtime import Daemon, Job, Runtime, Signals, say
from flightrec.transport import NAME, Rendezvous
from flightrec.wrapper import default_out


@dataclass(frozen=True)
class Found:
    folder: Path  # OUT/JOB.
    runtime: Runtime | None = None  # If it runs on this host.


def find_jobs(out: Path | None, name: str | None, *, anywhere: bool) -> list[Found]:
    """This user's jobs here. With `anywhere` and none here, those that have a board under `out`, alive or not."""
    jobs = list(wrapper.live())
    if out is not None:
        jobs = [(runtime, job) for runtime, job in jobs if out.resolve() in (job.out_folder, job.folder)]
    # Containers on one host may each have a folder for one job, and the collector's is the one to use.
    jobs.sort(key=lambda found: found[0].marked("elected"))
    here = {job.folder: Found(job.folder, runtime) for runtime, job in jobs if name in (None, job.name)}
    if here or not anywhere:
        return list(here.values())
    out, boards = (out or default_out()).resolve(), []
    with contextlib.suppress(OSError):
        boards = [path.parent for path in (*out.glob(NAME), *sorted(out.glob(f"*/{NAME}")))]
    return [Found(folder) for folder in boards if name in (None, folder.name) and _is_posted(Rendezvous(folder))]


def only(jobs: list[Found], out: Path | None, name: str | None) -> Found:
    if not jobs:
        which = (f" named {name}" if name else "") + (f" that writes to {out}" if out else "")
        raise InputError(
            f"you have no running job{which} under flightrec. For one on other hosts, give its --out; for one that"
            " was started without flightrec, --pid. Read a finished one's incident with `flightrec analyze`."
        )
    if len(jobs) > 1:
        choices = ", ".join(f"`--out {job.folder.parent} --job {job.folder.name}`" for job in jobs)
        raise InputError(f"{len(jobs)} of your jobs are running. Choose one: {choices}.")
    return jobs[0]


def _is_posted(board: Rendezvous) -> bool:
    with contextlib.suppress(OSError):
        return board.ticket()[0] > 0
    return False


def serve(daemon: Daemon, options: argparse.Namespace, run: Callable[[Runtime, Job, Signals], None]) -> int:
    """Runs a daemon for a job until that job ends."""
    signals = Signals(survive=options.runtime is not None)
    runtime = Runtime(options.runtime) if options.runtime else _runtime_of(options)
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
    os._exit(status)  # A thread may be stuck on the file system that hung the job.


def _runtime_of(options: argparse.Namespace) -> Runtime:
    runtime = only(find_jobs(options.out, options.job, anywhere=False), options.out, options.job).runtime
    assert runtime is not None
    return runtime
