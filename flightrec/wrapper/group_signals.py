"""Tells a signal that was sent to the wrapper alone from one that was sent to its whole process group.

The job shares that group, so that it keeps the terminal. It has already had a signal that was sent to the group, and a
second Ctrl-C or SIGTERM would cut its clean-up short. The kernel does not say how a signal was addressed. So an idle
`cat` stands in the group with every signal blocked, and whatever is pending for it was sent to the whole group.
"""

import contextlib
import os
import signal
from pathlib import Path

# The `si_code` of a signal that the kernel has sent, as it does for the terminal.
_SI_KERNEL = 0x80


class GroupSignalDetector:
    """Keeps the idle process, and asks it about each signal."""

    def __init__(self) -> None:
        # The idle process reads this pipe. Only the wrapper has the other end, so it ends however the wrapper does.
        self._read_end, self._write_end = os.pipe()
        self._sent_to_group: set[int] = set()
        self._idle_pid = self._start_idle_process()

    def was_sent_to_group(self, info: signal.struct_siginfo) -> bool:
        """Returns whether the whole group has had a signal that the wrapper has just taken."""
        if self._idle_pid is None:
            return _is_from_the_terminal(info)
        self._take_pending(self._idle_pid)
        was_sent = info.si_signo in self._sent_to_group
        # Only the signals that the wrapper has yet to take will be asked about.
        self._sent_to_group &= signal.sigpending()
        self._sent_to_group.discard(info.si_signo)
        return was_sent

    def note_reaped(self, pid: int) -> None:
        """Takes note that the wrapper has reaped a child, which may be the idle process."""
        if pid == self._idle_pid:
            self._idle_pid = None

    def close(self) -> None:
        if self._idle_pid is not None:
            _kill_and_reap(self._idle_pid)

    def _take_pending(self, idle_pid: int) -> None:
        pending = _pending_signals(idle_pid)
        if not pending:
            return
        # A pending signal cannot be cleared from outside, so the process is replaced.
        # The old one is read again after the new one has started, so that no signal falls between them.
        self._idle_pid = self._start_idle_process()
        self._sent_to_group |= pending | _pending_signals(idle_pid)
        _kill_and_reap(idle_pid)

    def _start_idle_process(self) -> int | None:
        streams = [
            (os.POSIX_SPAWN_DUP2, self._read_end, 0),
            (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
            (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
        ]
        try:
            return os.posix_spawn(
                "/bin/cat",
                ["cat"],
                {},
                file_actions=streams,
                setsigmask=signal.valid_signals(),
            )
        except OSError:
            return None


def _is_from_the_terminal(info: signal.struct_siginfo) -> bool:
    # The terminal sends its signals to the whole group, except that a hang-up goes to the session's leader alone.
    return info.si_code == _SI_KERNEL and info.si_signo != signal.SIGHUP


def _pending_signals(pid: int) -> set[int]:
    try:
        status = Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return set()
    _, _, after_label = status.partition("ShdPnd:")
    words = after_label.split()
    if not words:
        return set()
    # The lowest bit stands for signal 1.
    mask = int(words[0], 16)
    return {bit + 1 for bit in range(mask.bit_length()) if mask & (1 << bit)}


def _kill_and_reap(pid: int) -> None:
    with contextlib.suppress(OSError):
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
