"""Runs one tracer within its limits, and leaves the traced process as it was found.

    python -I -S guard.py PID DEADLINE_S LONGEST_PAUSE_S COMMAND...

A tracer attaches by sending SIGSTOP. If it is killed, or takes another signal for its own, that
SIGSTOP stops the rank for good. The guard is a process of its own, so that it resumes the rank even when the
agent has died. End of file on standard input calls the tracer off.

It runs without site-packages, so it can import only the standard library.
"""

import contextlib
import os
import select
import signal
import subprocess
import sys
import time

_POLL_S = 0.02
_WAITS_FOR_A_STOP_S = (0, 0.005, 0.025)
_SIGSTOP_BIT = 1 << (signal.SIGSTOP - 1)
_SIGNALS_FOR_THE_JOB = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


class _Status:
    """What /proc says of a process or a thread. One that cannot be read counts as having exited."""

    def __init__(self, folder: str) -> None:
        fields = {}
        with contextlib.suppress(OSError), open(f"{folder}/status", errors="replace") as file:
            for line in file.readlines():
                name, _, value = line.partition(":")
                fields[name] = value.strip()
        state = fields.get("State", "X")
        pending_signals = int(fields.get("SigPnd", "0"), 16)

        self.tracer_pid = int(fields.get("TracerPid", "0"))  # It is 0 if nothing traces the process.
        self.has_exited = state.startswith(("X", "Z"))
        self.is_stopped = state.startswith("T")
        self.is_stopping = self.is_stopped or bool(pending_signals & _SIGSTOP_BIT)


def _read_process(pid: int) -> _Status:
    return _Status(f"/proc/{pid}")


def _read_threads(pid: int) -> list[_Status]:
    try:
        tids = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    return [_Status(f"/proc/{pid}/task/{tid}") for tid in tids]


def _stops_soon(pid: int) -> bool:
    for wait_s in _WAITS_FOR_A_STOP_S:
        time.sleep(wait_s)
        if any(thread.is_stopping for thread in _read_threads(pid)):
            return True
    return False


def _is_called_off(wait_s: float) -> bool:
    readable, _, _ = select.select([sys.stdin], [], [], wait_s)
    return bool(readable)


class _GuardedTracer:
    def __init__(self, command: list[str], pid: int, *, was_stopped: bool) -> None:
        self._pid = pid
        self._was_stopped = was_stopped
        self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL)

    def wait(self, deadline_s: float, longest_pause_s: float) -> str:
        """Returns why the tracer must be killed, or an empty string once it has ended by itself."""
        deadline = time.monotonic() + deadline_s
        attached_at = None
        while self.process.poll() is None:
            status = _read_process(self._pid)
            now = time.monotonic()
            if status.has_exited:
                return "the process has exited"
            if status.tracer_pid:
                if attached_at is None:
                    attached_at = now
                if now - attached_at > longest_pause_s:
                    return f"ended after pausing the process for {longest_pause_s:g} s"
            elif attached_at is None:
                # Somebody may stop or resume the process while the tracer starts.
                self._was_stopped = status.is_stopped
            if now > deadline:
                return f"no answer in {deadline_s:g} s"
            if _is_called_off(_POLL_S):
                return "called off"
        return ""

    def end(self) -> None:
        """Kills the tracer, and resumes the process if the tracer may have left it stopped."""
        is_running = self.process.poll() is None
        is_attached = is_running and _read_process(self._pid).tracer_pid != 0
        self.process.kill()
        self.process.wait()
        if self._was_stopped:
            return
        # A stop that is on its way shows nowhere for a moment. SIGCONT cancels that too.
        if is_attached or _stops_soon(self._pid):
            with contextlib.suppress(OSError):
                os.kill(self._pid, signal.SIGCONT)


def main() -> int:
    pid = int(sys.argv[1])
    deadline_s = float(sys.argv[2])
    longest_pause_s = float(sys.argv[3])
    command = sys.argv[4:]

    # The guard must outlive these, and its deadline ends it. Unlike SIG_IGN, a handler is not passed to the tracer.
    for number in _SIGNALS_FOR_THE_JOB:
        signal.signal(number, lambda *_: None)

    threads = _read_threads(pid)
    for thread in threads:
        if thread.tracer_pid:
            sys.exit(f"skipped: pid {thread.tracer_pid} is already tracing the process")
    was_stopped = any(thread.is_stopping for thread in threads)

    tracer = _GuardedTracer(command, pid, was_stopped=was_stopped)
    try:
        failure = tracer.wait(deadline_s, longest_pause_s)
    finally:
        tracer.end()
    if failure:
        sys.exit(failure)
    return tracer.process.returncode


if __name__ == "__main__":
    sys.exit(main())
