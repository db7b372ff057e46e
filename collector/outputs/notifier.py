"""`--on-incident`: runs the user's command once for each confirmed incident."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections import deque

from flightrec.collector.lifecycle.open_incident import OpenIncident
from flightrec.evidence.verdict import to_json
from flightrec.runtime import ON_INCIDENT_S, Job, printable, say

# An incident that is never saved or confirmed would otherwise be kept for ever.
_MOST_WATCHED = 8
_REAPING_DEADLINE_S = 1.0


class Notifier:
    """Watches new incidents until each is confirmed or resolved. Each command runs in a thread of its own."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._watched: deque[OpenIncident] = deque(maxlen=_MOST_WATCHED)
        self._threads: list[threading.Thread] = []

    def watch(self, incident: OpenIncident) -> None:
        if self._job.on_incident:
            self._watched.append(incident)

    def act(self) -> None:
        """Starts the command for each watched incident that is saved and confirmed."""
        for incident in list(self._watched):
            state = incident.verdict.state
            if not incident.is_saved or state == "provisional":
                continue
            self._watched.remove(incident)
            if state == "confirmed":
                self._start_thread(incident)

    def wait(self) -> None:
        """Waits until every command has ended."""
        for thread in self._threads:
            thread.join()

    def _start_thread(self, incident: OpenIncident) -> None:
        folder = os.fspath(incident.folder or "")
        thread = threading.Thread(
            target=run_command,
            args=(self._job, folder, to_json(incident.verdict)),
            daemon=True,
        )
        self._threads = [earlier for earlier in self._threads if earlier.is_alive()]
        self._threads.append(thread)
        thread.start()


def run_command(job: Job, incident_folder: str, verdict_json: bytes) -> None:
    """Runs the job's `--on-incident` command, and ends it with its children if it takes too long."""
    try:
        command = _start_command(job, incident_folder, verdict_json)
    except OSError as error:
        say(printable(f"warning: cannot run the --on-incident command: {error.strerror}."))
        return

    try:
        status = command.wait(ON_INCIDENT_S)
    except subprocess.TimeoutExpired:
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            os.killpg(command.pid, signal.SIGKILL)
            command.wait(_REAPING_DEADLINE_S)
        say(f"warning: the --on-incident command was ended after {ON_INCIDENT_S:g} s.")
        return

    if status != 0:
        say(f"warning: the --on-incident command failed, with status {status}.")


def _start_command(job: Job, incident_folder: str, verdict_json: bytes) -> subprocess.Popen[bytes]:
    # The job's text reaches the command only as input and in a variable, so no shell ever reads it.
    with tempfile.TemporaryFile() as verdict_file:
        verdict_file.write(verdict_json)
        verdict_file.seek(0)
        return subprocess.Popen(
            ["/bin/sh", "-c", job.on_incident],
            stdin=verdict_file,
            stdout=sys.stderr,
            cwd=job.cwd,
            env=os.environ | {"FLIGHTREC_INCIDENT": incident_folder},
            start_new_session=True,
        )
