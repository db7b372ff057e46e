"""The wrapper's life: start the job and the daemons, pass signals on, and leave nothing behind."""

import contextlib
import ctypes
import importlib.util
import os
import signal
import socket
import tempfile
import threading
from pathlib import Path

from msgspec.structs import replace

from flightrec.hooks import messages
from flightrec.runtime import SECRET_VARIABLE, Job, Pid, Runtime, printable, say
from flightrec.wrapper import child, runtimes
from flightrec.wrapper.daemons import TEND_EVERY_S, Daemons
from flightrec.wrapper.group_signals import GroupSignalDetector
from flightrec.wrapper.task import watch_task

KILLED = 124

_PR_SET_CHILD_SUBREAPER = 36
_SIGNALS = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
_JOB_CONTROL = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_ENDINGS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_NO_HANDLER = (
    "warning: the crash handler was not compiled, so crashes fall back to faulthandler: Python frames only,"
    " and no hold. Install a C compiler, then flightrec again."
)


def run_job(command: list[str], job: Job, dump_signal: int | None = None) -> int:
    try:
        job = replace(job, out=os.fsencode(job.out_folder.resolve()))
        runtimes.remove_dead()
        runtime, job, listener = runtimes.enter(job, os.environ.get(SECRET_VARIABLE, ""))
    except (OSError, RuntimeError, ValueError) as error:
        say(printable(f"warning: cannot record, so the job runs without flightrec: {error}"))
        child.exec_command(command)
    return _Supervisor(runtime, job, dump_signal, listener).run(command)


class _Supervisor:
    def __init__(self, runtime: Runtime, job: Job, dump_signal: int | None, listener: socket.socket | None) -> None:
        self._runtime = runtime
        self._job = job
        self._dump_signal = dump_signal
        self._first = listener is not None  # Of this node's wrappers.
        self._daemons = Daemons(runtime, listener)
        self._interrupted = False
        # Blocked and waited for, never handled, so that the job inherits every disposition as it was.
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        self._on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._witness = GroupSignalDetector()

    def run(self, command: list[str]) -> int:
        # Orphans become our children, so that the whole job can still be found, and killed.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        status = None
        try:
            with contextlib.closing(self._witness):
                environment = child.recorded_environment(self._runtime, self._job)
                root = child.start(command, environment, self._restore_signals)
                self._start_recording(root)
                status = self._wait_for(root)
            status = KILLED if self._runtime.marked("killed") else status
        finally:
            self._leave(finished=status == 0 and not self._interrupted)
        return status

    def _leave(self, *, finished: bool) -> None:
        """The last of a node's wrappers stays for the daemons: a scheduler or a container's end would kill them."""
        self._mend_the_folder()
        with contextlib.suppress(OSError):
            self._runtime.retire(Pid.of(os.getpid()), "finished" if finished else "failed")
        if self._runtime.ended():
            self._daemons.stop()
            self._runtime.remove()
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass

    def _restore_signals(self) -> None:
        signal.signal(signal.SIGCHLD, self._on_child)
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            child.default_signals([signal.SIGINT])
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def _start_recording(self, root: int) -> None:
        """Whatever goes wrong, the job has started and must be seen through."""
        with contextlib.suppress(OSError):
            self._runtime.admit(Pid.of(os.getpid()), "wrapper")  # It is one already. From now on it keeps that file.
            self._runtime.admit(Pid.of(root), "root")
        self._daemons.tend()
        watch_task(lambda: self._tell_agent("signalled", target=root, signal=signal.SIGTERM))
        if self._first and importlib.util.find_spec("flightrec.hooks._crash") is None:
            say(_NO_HANDLER)
        if self._first:  # On a thread, so that a mount that hangs keeps no signal from the job.
            with contextlib.suppress(RuntimeError):
                threading.Thread(target=_warn_if_unwritable, args=(self._job.out_folder,), daemon=True).start()

    def _wait_for(self, root: int) -> int:
        while True:
            info = signal.sigtimedwait(_SIGNALS, TEND_EVERY_S)
            if info is not None and info.si_signo != signal.SIGCHLD:
                with contextlib.suppress(OSError):
                    self._pass_on(info, root)
            elif (status := self._reap(root)) is not None:
                return status
            else:
                self._mend_the_folder()
                self._daemons.tend()

    def _mend_the_folder(self) -> None:
        with contextlib.suppress(OSError):
            self._runtime.mend()

    def _pass_on(self, info: signal.struct_siginfo, root: int) -> None:
        sent_to_group = self._witness.saw(info)
        if info.si_pid == os.getpid():  # SIGPIPE, from a warning of our own.
            return
        if info.si_signo == signal.SIGUSR1:
            self._runtime.note_sigusr1()
        if info.si_signo == self._dump_signal:
            self._daemons.request_capture()
            return
        if info.si_signo in _ENDINGS and signal.getsignal(info.si_signo) is not signal.SIG_IGN:
            self._interrupted = True
            self._tell_agent("signalled", target=root, signal=info.si_signo)
        if not sent_to_group or os.getpgid(root) != os.getpgrp():
            os.kill(root, info.si_signo)

    def _reap(self, root: int) -> int | None:
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED)
            if pid == 0:
                return None
            if os.WIFSTOPPED(status):
                if pid == root and os.WSTOPSIG(status) in _JOB_CONTROL:
                    _stop_like_the_job(os.WSTOPSIG(status))
                continue
            self._tell_agent("reaped", pid=pid, status=status)
            if pid == root:
                code = os.waitstatus_to_exitcode(status)
                return code if code >= 0 else 128 - code
            self._witness.reaped(pid)
            self._daemons.reaped(pid, status)

    def _tell_agent(self, kind: str, **fields: int) -> None:
        """It takes microseconds, and never waits."""
        messages.send(messages.numbers(kind, **fields), runtime=str(self._runtime.path))


def _stop_like_the_job(number: int) -> None:
    """Ctrl-Z: the shell waits for us, so it must see us stop."""
    os.kill(os.getpid(), number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.pthread_sigmask(signal.SIG_BLOCK, [number])


def _warn_if_unwritable(out: Path) -> None:
    if problem := why_unwritable(out):
        say(printable(f"warning: cannot write to {out} ({problem}), so verdicts are printed and not saved."))


def why_unwritable(out: Path) -> str | None:
    """Tries a write where the first one would be, without making a folder that a healthy job never needs."""
    try:
        nearest = next(folder for folder in (out, *out.parents) if os.path.lexists(folder))
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as file:
            file.write(b"x")
    except OSError as error:
        return error.strerror
    return None
