"""Passes the wrapper's signals on to the job, so that the job gets each exactly once."""

import os
import signal

from flightrec.runtime import Runtime
from flightrec.wrapper.daemons import Daemons
from flightrec.wrapper.group_signals import GroupSignalDetector

_BLOCKABLE = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
_ORDERS_TO_END = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_JOB_CONTROL_STOPS = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)


class SignalRelay:
    """Takes over the wrapper's signals, from the moment that it is made.

    Signals are blocked and waited for, and never handled, so that the job inherits every disposition as it was.
    """

    def __init__(self, runtime: Runtime, daemons: Daemons, dump_signal: int | None) -> None:
        self.job_was_told_to_end = False
        self._runtime = runtime
        self._daemons = daemons
        self._dump_signal = dump_signal
        self._original_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _BLOCKABLE)
        # While SIGCHLD is ignored, the kernel reaps children by itself, and their exit statuses are lost.
        self._original_on_sigchld = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._detector = GroupSignalDetector()

    def restore_in_child(self) -> None:
        """Gives a forked child the signals that the wrapper was started with."""
        signal.signal(signal.SIGCHLD, self._original_on_sigchld)
        # Python's own handler would turn a Ctrl-C that comes before the exec into an exception.
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._original_mask)

    def wait(self, timeout_s: float) -> signal.struct_siginfo | None:
        """Takes the wrapper's next signal. Returns None if none comes in time."""
        return signal.sigtimedwait(_BLOCKABLE, timeout_s)

    def pass_on(self, info: signal.struct_siginfo, root_pid: int) -> None:
        """Sends a signal to the job's command, unless the command has had it already or it is meant for flightrec."""
        number = info.si_signo
        # The detector has to hear of every signal, or it would take a later one for this one.
        was_sent_to_group = self._detector.was_sent_to_group(info)

        # A warning of the wrapper's own raises SIGPIPE if nobody reads its standard error.
        if info.si_pid == os.getpid():
            return
        if number == signal.SIGUSR1:
            self._runtime.note_sigusr1()
        if number == self._dump_signal:
            self._daemons.request_capture()
            return
        if _is_order_to_end(number):
            self.job_was_told_to_end = True
            self._daemons.tell_agent("signalled", target=root_pid, signal=number)

        job_has_had_it = was_sent_to_group and os.getpgid(root_pid) == os.getpgrp()
        if not job_has_had_it:
            os.kill(root_pid, number)

    def follow_stop(self, number: int) -> None:
        """Stops the wrapper until it is resumed, if the signal that has stopped the job is one of job control.

        After a Ctrl-Z the shell waits for the wrapper, and so has to see that stop.
        """
        if number not in _JOB_CONTROL_STOPS:
            return
        os.kill(os.getpid(), number)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
        signal.pthread_sigmask(signal.SIG_BLOCK, [number])

    def note_reaped(self, pid: int) -> None:
        self._detector.note_reaped(pid)

    def close(self) -> None:
        """Ends the relay's own child. Signals stay blocked, so that none cuts the wrapper's clean-up short."""
        self._detector.close()


def _is_order_to_end(number: int) -> bool:
    # The job inherits what the wrapper ignores, as SIGHUP under `nohup`, so such a signal ends nothing.
    return number in _ORDERS_TO_END and signal.getsignal(number) is not signal.SIG_IGN
