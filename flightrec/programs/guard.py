"""Runs one tracer within its limits, and leaves the traced process as it was found.

    python _guard.py PID DEADLINE_S LONGEST_PAUSE_S COMMAND...

A tracer attaches by sending SIGSTOP. If it is killed, or takes another signal for its own, that
SIGSTOP stops the rank for good. This is a process of its own so that it mends that even when the
agent has died. End of file on standard input calls the tracer off.
"""

import contextlib
import os
import select
import signal
import subprocess
import sys
import time

_POLL_S = 0.02
_STOP_BIT = 1 << (signal.SIGSTOP - 1)


def _status(path: str) -> dict[str, str]:
    try:
        with open(f"{path}/status", errors="replace") as file:
            return {key: value.strip() for key, _, value in (line.partition(":") for line in file)}
    except OSError:
        return {}


def _is_stopping(thread: dict[str, str]) -> bool:
    return thread.get("State", "").startswith("T") or bool(int(thread.get("SigPnd", "0"), 16) & _STOP_BIT)


def _threads(pid: int) -> list[dict[str, str]]:
    try:
        return [_status(f"/proc/{pid}/task/{tid}") for tid in os.listdir(f"/proc/{pid}/task")]
    except OSError:
        return []


def _stops_soon(pid: int) -> bool:
    for pause_s in (0, 0.005, 0.025):
        time.sleep(pause_s)
        if any(map(_is_stopping, _threads(pid))):
            return True
    return False


def _supervise(
    tracer: "subprocess.Popen[bytes]", pid: int, deadline_s: float, pause_s: float, was_stopped: bool
) -> tuple[str, bool]:
    """Waits for the tracer. Returns why it must be killed, if it must, and whether the process was stopped."""
    give_up, attached = time.monotonic() + deadline_s, None
    while tracer.poll() is None:
        status, now = _status(f"/proc/{pid}"), time.monotonic()
        if status.get("State", "X")[0] in "XZ":
            return "the process has exited", was_stopped
        if status["TracerPid"] != "0":
            attached = attached or now
            if now - attached > pause_s:
                return f"ended after pausing the process for {pause_s:g} s", was_stopped
        elif attached is None:  # Somebody may stop or resume it while the tracer starts.
            was_stopped = status["State"].startswith("T")
        if now > give_up:
            return f"no answer in {deadline_s:g} s", was_stopped
        if select.select([sys.stdin], [], [], _POLL_S)[0]:
            return "called off", was_stopped
    return "", was_stopped


def main() -> int:
    pid, deadline_s, pause_s = int(sys.argv[1]), float(sys.argv[2]), float(sys.argv[3])
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda *_: None)  # Meant for the job. The deadline ends this process.
    threads = _threads(pid)
    if other := next((t["TracerPid"] for t in threads if t.get("TracerPid", "0") != "0"), None):
        sys.exit(f"skipped: pid {other} is already tracing the process")
    was_stopped = any(map(_is_stopping, threads))
    tracer = subprocess.Popen(sys.argv[4:], stdin=subprocess.DEVNULL)
    try:
        reason, was_stopped = _supervise(tracer, pid, deadline_s, pause_s, was_stopped)
    finally:
        cut_short = tracer.poll() is None and _status(f"/proc/{pid}").get("TracerPid", "0") != "0"
        tracer.kill()
        tracer.wait()
        # A stop that is on its way shows nowhere for a moment. SIGCONT cancels that too.
        if not was_stopped and (cut_short or _stops_soon(pid)):
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGCONT)
    if reason:
        sys.exit(reason)
    return tracer.returncode


if __name__ == "__main__":
    sys.exit(main())
