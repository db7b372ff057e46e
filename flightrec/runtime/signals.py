"""Lets a daemon's loop wait for signals beside its sockets."""

import contextlib
import os
import signal

# SIGUSR1 asks for a capture. SIGCONT is how a wrapper wakes a daemon when the job has ended.
_ALWAYS_CAUGHT = (signal.SIGUSR1, signal.SIGCONT)

# A scheduler may send these to every process of a job, the daemons included.
_SENT_TO_WHOLE_JOBS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR2)

_READ_BYTES = 4096


class SignalPipe:
    """Turns each signal into one byte, its number, on the pipe `fd`."""

    def __init__(self, *, survive: bool) -> None:
        """With `survive`, the signals that a scheduler sends to every process of a job do not end this one."""
        self.fd, self._write_fd = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._write_fd, warn_on_full_buffer=False)
        _catch(_ALWAYS_CAUGHT)
        if survive:
            _catch(_SENT_TO_WHOLE_JOBS)
        # The wrapper starts a daemon with every signal blocked, so that none is lost before this point.
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    def wake(self) -> None:
        """Makes `fd` readable with no signal, so that another thread can wake the loop."""
        with contextlib.suppress(BlockingIOError):
            os.write(self._write_fd, b"\0")

    def received(self) -> bytes:
        """Returns the numbers of the signals that have come since the last call."""
        try:
            return os.read(self.fd, _READ_BYTES)
        except BlockingIOError:
            return b""


def _catch(numbers: tuple[int, ...]) -> None:
    # The handler has nothing to do, since Python writes to the wake-up pipe for any signal that has one.
    for number in numbers:
        signal.signal(number, lambda *_: None)
