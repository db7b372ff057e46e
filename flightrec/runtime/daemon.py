"""What the agent and the collector share as processes: signals, messages to the user, and leaving."""

import contextlib
import datetime
import os
import signal

from flightrec.runtime.folder import Daemon, Runtime

# Where our own programs start. `python -m` and `-c` import from the current folder, and nobody can put a file in this
# one. The root folder will not do, because many images keep the job's files there.
NEUTRAL_FOLDER = "/proc"


class Signals:
    """Turns signals into bytes on a pipe, so that a loop can wait for them beside its socket."""

    def __init__(self, *, survive: bool) -> None:
        """With `survive`, signals that a scheduler sends to every process of a job do not end this one."""
        self.fd, self._write_fd = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._write_fd, warn_on_full_buffer=False)
        numbers = [signal.SIGUSR1, signal.SIGCONT]
        if survive:
            numbers += [signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR2]
        for number in numbers:
            signal.signal(number, lambda *_: None)
        # The wrapper starts a daemon with every signal blocked, so that none is lost before this point.
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    def wake(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self._write_fd, b"\0")

    def received(self) -> bytes:
        try:
            return os.read(self.fd, 4096)
        except BlockingIOError:
            return b""


def leave(runtime: Runtime, daemon: Daemon) -> None:
    """The last wrapper removes the runtime folder. If none is left to, the last daemon does."""
    runtime.unregister(daemon)
    if runtime.is_deserted() and runtime.daemon("agent") is None and runtime.daemon("collector") is None:
        runtime.remove()


def now_text() -> str:
    return datetime.datetime.now().astimezone().isoformat(timespec="seconds")
