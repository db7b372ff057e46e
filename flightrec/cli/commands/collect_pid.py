"""`flightrec collect --pid`: a job that was not started under flightrec, from its stacks alone."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

import psutil
from msgspec.structs import replace

from flightrec import storage, wrapper
from flightrec.agent import Capturer, Runner, Toolbox, UnrecordedJob
from flightrec.analysis import analyze
from flightrec.evidence.errors import InputError
from flightrec.evidence.records import Capture
from flightrec.reports import report_files
from flightrec.runtime import Pid, Runtime, ancestors_of, now_text, printable, say
from flightrec.transport import Collected, TakeCapture
from flightrec.wrapper import name_seen_from_outside

_WATCH_S = 2.0


def runtime_above(pids: Sequence[int]) -> Runtime | None:
    """If the process runs under flightrec after all, its rings tell more than its stacks."""
    line = {pids[0], *ancestors_of(pids[0])}
    for runtime, _ in wrapper.live():
        if any(member.pid in line and member.alive() for member in runtime.members("wrapper", "root", "task")):
            return runtime
    return None


def collect_outsider(pids: Sequence[int], out: Path, name: str | None, *, ras: bool) -> Collected:
    cancel_fd, _ = os.pipe()  # If this process is killed, the tracers let go.
    capturer = Capturer(None, UnrecordedJob([living(pid) for pid in pids]), Runner(cancel_fd), Toolbox.standard())
    answer = capturer.capture(TakeCapture(1, 0.0, _WATCH_S, "all", alone=True, ras=ras), ())
    if not any(process.stacks or process.state == "stopped" for process in answer.processes):
        why = next((note for process in answer.processes for note in process.notes), "it has ended")
        raise InputError(f"no stack of pid {pids[0]} could be taken ({why}). See `flightrec doctor --pid {pids[0]}`.")
    capture = Capture("collect", now_text(), round(answer.stalled_s, 3), answer.processes, answer.notes)
    capture = replace(capture, communicators=answer.communicators, devices=answer.devices)
    environment = {}
    with contextlib.suppress(psutil.Error, OSError):
        environment = psutil.Process(answer.processes[0].id.pid).environ()
    name = name or name_seen_from_outside(environment, pids[0])
    job_folder, incident = out.resolve() / name, storage.Incident(name, "confirmed", (capture,))
    with storage.saved_first(job_folder, incident):
        verdict = analyze(capture, "confirmed")
        try:
            folder = storage.create(job_folder, incident, verdict, report_files(name, verdict, capture))
        except OSError as error:
            say(printable(f"warning: cannot save the incident in {out}: {error.strerror}."))
            return Collected(verdict, None, capture)
    return Collected(verdict, os.fsencode(folder), capture)


def living(pid: int) -> Pid:
    with contextlib.suppress(OSError):
        if (process := Pid.of(pid)).alive():
            return process
    raise InputError(f"there is no process {pid} on this host. Give the launcher's pid, or a rank's.")
