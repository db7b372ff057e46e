"""This node's agent and collector. Each of the node's wrappers sees to it that they run."""

import contextlib
import fcntl
import os
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator

from flightrec.hooks import RUNTIME_VARIABLE, messages
from flightrec.runtime import NEUTRAL_FOLDER, ON_INCIDENT_S, Daemon, Runtime, say

TEND_EVERY_S = 0.5

_NAMES: tuple[Daemon, ...] = ("agent", "collector")
_LEAVING_S = 8.0
_KILLING_S = 12.0
_FOUNDER_S = 3.0
_QUICK_STARTS = 4
_SETTLED_S = 60.0


class Daemons:
    def __init__(self, runtime: Runtime, listener: socket.socket | None) -> None:
        """`listener` is the agent's, if this wrapper has made the runtime folder."""
        self._runtime = runtime
        self._listener = listener
        self._children: list[subprocess.Popen[bytes]] = []
        self._starts: Counter[Daemon] = Counter()
        self._started_at = dict.fromkeys(_NAMES, time.monotonic())

    def tend(self, *names: Daemon) -> None:
        """Starts whichever is missing. Nothing that goes wrong here may reach the job."""
        with contextlib.suppress(OSError):
            if any(map(self._is_due, names or _NAMES)):
                with self._turn():
                    for name in filter(self._is_due, names or _NAMES):
                        self._start(name)

    def request_capture(self) -> None:
        if self._runtime.daemon("agent") is None:
            say("warning: cannot capture the job: its agent has died.")
        else:
            messages.send(messages.numbers("dump"), runtime=str(self._runtime.path))

    def reaped(self, pid: int, status: int) -> None:
        for child in [child for child in self._children if child.pid == pid]:
            child.returncode = os.waitstatus_to_exitcode(status)
            self._children.remove(child)

    def stop(self) -> None:
        """They leave by themselves once the job has ended. This hurries them, and makes sure."""
        self._signal(signal.SIGCONT)
        deadline = time.monotonic() + _LEAVING_S + (_KILLING_S if self._runtime.marked("killed") else 0)
        with contextlib.suppress(OSError):
            deadline += ON_INCIDENT_S if self._runtime.job().on_incident else 0
        while any(map(self._runtime.daemon, _NAMES)) and time.monotonic() < deadline:
            if self._runtime.daemon("agent"):  # It may have faults to tell.
                self.tend("collector")
            time.sleep(0.01)
        self._signal(signal.SIGKILL)
        for child in self._children:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(1.0)

    def _signal(self, number: int) -> None:
        for daemon in filter(None, map(self._runtime.daemon, _NAMES)):
            with contextlib.suppress(OSError):
                os.kill(daemon.pid, number)

    def _is_due(self, name: Daemon) -> bool:
        if self._runtime.daemon(name) or (name == "collector" and not self._runtime.marked("elected")):
            return False
        since_s, starts = time.monotonic() - self._started_at[name], self._starts[name]
        if name == "agent" and self._listener is None and self._runtime.registered(name) is None:
            return since_s > _FOUNDER_S  # The wrapper that has the listener is about to.
        return starts < _QUICK_STARTS or since_s > 2.0 ** min(starts, 12)

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        with (self._runtime.path / "tending").open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield

    def _start(self, name: Daemon) -> None:
        settled = self._starts[name] <= _QUICK_STARTS and time.monotonic() - self._started_at[name] > _SETTLED_S
        self._starts[name], self._started_at[name] = 1 if settled else self._starts[name] + 1, time.monotonic()
        if self._runtime.registered(name) is not None:
            say(f"warning: the {name} has died, so another is started; the job goes on.")
        listener, self._listener = (self._listener, None) if name == "agent" else (None, self._listener)
        extra = ["--listener", str(listener.fileno())] if listener else []
        # The listener is the agent's alone from here, so that nobody waits for one that has died.
        with listener or contextlib.nullcontext():
            child = subprocess.Popen(
                [sys.executable, "-m", "flightrec", name, *extra, "--runtime", str(self._runtime.path)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=sys.stderr,
                cwd=NEUTRAL_FOLDER,
                env={key: value for key, value in os.environ.items() if key != RUNTIME_VARIABLE},
                pass_fds=[listener.fileno()] if listener else [],
                start_new_session=True,  # Out of reach of the terminal's signals.
            )
        self._children.append(child)
        # At once: the job's processes name the agent as their tracer, and wait for this.
        self._runtime.register(name, child.pid)
