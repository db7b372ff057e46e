"""`--on-incident`: the user's command, once for each confirmed incident."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading

from flightrec.collector.case import Case
from flightrec.evidence.verdict import to_json
from flightrec.runtime import ON_INCIDENT_S, Job, printable, say


class Notifier:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._watched: list[Case] = []
        self._threads: list[threading.Thread] = []

    def watch(self, case: Case) -> None:
        if self._job.on_incident:
            self._watched = [*self._watched[-7:], case]

    def act(self) -> None:
        for case in [case for case in self._watched if case.saved and case.verdict.state != "provisional"]:
            self._watched.remove(case)
            if case.verdict.state == "confirmed":
                arguments = os.fspath(case.folder or ""), to_json(case.verdict)
                self._threads = [
                    *filter(threading.Thread.is_alive, self._threads),
                    threading.Thread(target=self._run, args=arguments, daemon=True),
                ]
                self._threads[-1].start()

    def wait(self) -> None:
        for thread in self._threads:
            thread.join()

    def _run(self, incident: str, verdict: bytes) -> None:
        """The job's text reaches it only as input and in a variable, so a shell never reads that."""
        try:
            with tempfile.TemporaryFile() as file:
                file.write(verdict)
                file.seek(0)
                command = subprocess.Popen(
                    ["/bin/sh", "-c", self._job.on_incident],
                    stdin=file,
                    stdout=sys.stderr,
                    cwd=self._job.cwd,
                    env=os.environ | {"FLIGHTREC_INCIDENT": incident},
                    start_new_session=True,
                )
        except OSError as error:
            say(printable(f"warning: cannot run the --on-incident command: {error.strerror}."))
            return
        try:
            if status := command.wait(ON_INCIDENT_S):
                say(f"warning: the --on-incident command failed, with status {status}.")
        except subprocess.TimeoutExpired:
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                os.killpg(command.pid, signal.SIGKILL)
                command.wait(1.0)
            say(f"warning: the --on-incident command was ended after {ON_INCIDENT_S:g} s.")
