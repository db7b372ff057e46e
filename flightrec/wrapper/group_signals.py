"""Tells a signal sent to the wrapper from one sent to its whole process group.

The job shares that group, so that it keeps the terminal. It has already had a signal sent to the
group, and a second Ctrl-C or SIGTERM would cut its clean-up short. The kernel does not say how a
signal was addressed, so an idle process stands in the group with every signal blocked: whatever is
pending for it was sent to all.
"""

import contextlib
import os
import signal
from pathlib import Path

_SI_KERNEL = 0x80


class GroupSignalDetector:
    def __init__(self) -> None:
        self._input, self._lifeline = os.pipe()  # It ends when the wrapper does, however that happens.
        self._seen: set[int] = set()
        self._pid = self._start()

    def saw(self, info: signal.struct_siginfo) -> bool:
        if self._pid is None:
            return info.si_code == _SI_KERNEL and info.si_signo != signal.SIGHUP  # From the terminal.
        pending = self._pending(self._pid)
        if pending:  # A pending signal cannot be cleared from outside, so the witness is replaced.
            previous, self._pid = self._pid, self._start()
            self._seen |= pending | self._pending(previous)
            _end(previous)
        seen = info.si_signo in self._seen
        self._seen &= signal.sigpending()
        self._seen.discard(info.si_signo)
        return seen

    def reaped(self, pid: int) -> None:
        if pid == self._pid:
            self._pid = None

    def close(self) -> None:
        if self._pid is not None:
            _end(self._pid)

    def _start(self) -> int | None:
        streams = [
            (os.POSIX_SPAWN_DUP2, self._input, 0),
            *((os.POSIX_SPAWN_OPEN, n, os.devnull, os.O_WRONLY, 0) for n in (1, 2)),
        ]
        try:
            return os.posix_spawn("/bin/cat", ["cat"], {}, file_actions=streams, setsigmask=signal.valid_signals())
        except OSError:
            return None

    @staticmethod
    def _pending(pid: int) -> set[int]:
        try:
            mask = int(Path(f"/proc/{pid}/status").read_text().partition("ShdPnd:")[2].split()[0], 16)
        except (OSError, IndexError):
            return set()
        return {number for number in range(1, 65) if mask >> (number - 1) & 1}


def _end(pid: int) -> None:
    with contextlib.suppress(OSError):
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
