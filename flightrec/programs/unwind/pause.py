"""The registers and stack of a thread that is computing, copied while it is paused for a fraction of a millisecond.

PTRACE_SEIZE sends no signal, so whatever becomes of this process, the kernel lets the thread go on as it was.
"""

import ctypes
import errno
import os
import signal
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

FRAME_POINTER, STACK_POINTER, COUNTER = 6, 7, 16

_SEIZE, _INTERRUPT, _GET_REGISTERS, _SET_REGISTERS, _DETACH = 0x4206, 0x4207, 12, 13, 17
_ANY_THREAD = 0x40000000
_STOPPING_S = 1.0  # It runs on meanwhile.
_RED_ZONE_BYTES = 128
_COPIED_BYTES = 256 << 10

# Places in x86-64's `user_regs_struct`.
_WORD_COUNT = 27
_PLACES = (10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16)  # Of DWARF's registers 0 to 16.
_RESULT = 10
_SYSTEM_CALL = 15

_CLOSE = 3
_RESTART_UNLESS_HANDLED = 514  # The kernel's ERESTARTNOHAND.

_ptrace = ctypes.CDLL(None, use_errno=True).ptrace
_ptrace.argtypes, _ptrace.restype = (ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p), ctypes.c_long

ReadStack = Callable[[int, int], bytes]


@dataclass(frozen=True)
class Snapshot:
    registers: dict[int, int]  # By DWARF's numbers. Those that are not known are left out.
    start: int
    stack: bytes

    @classmethod
    def of(cls, registers: dict[int, int], read: ReadStack) -> "Snapshot":
        start = registers[STACK_POINTER] - _RED_ZONE_BYTES
        return cls(registers, start, read(start, _COPIED_BYTES))


def snapshot_in_a_pause(tid: int, read: ReadStack) -> Snapshot | None:
    """None for a thread that has ended, does not stop, or may not be traced."""
    # A thread that has not stopped cannot be detached from. The end of the one that traces it does that.
    with ThreadPoolExecutor(1) as tracer:
        try:
            return tracer.submit(_take, tid, read).result()
        except OSError:
            return None


def _take(tid: int, read: ReadStack) -> Snapshot | None:
    _ask(_SEIZE, tid)
    _ask(_INTERRUPT, tid)
    deadline = time.monotonic() + _STOPPING_S
    # Without taking the report, so that a signal on its way is delivered even if this process dies.
    flags = os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT | _ANY_THREAD
    while (report := os.waitid(os.P_PID, tid, flags)) is None and time.monotonic() < deadline:
        time.sleep(0.00005)
    if report is None or report.si_code not in (os.CLD_TRAPPED, os.CLD_STOPPED):
        return None
    try:
        words = (ctypes.c_long * _WORD_COUNT)()
        _ask(_GET_REGISTERS, tid, ctypes.addressof(words))
        _restart_interrupted_call(tid, words)
        registers = {number: words[place] % (1 << 64) for number, place in enumerate(_PLACES)}
        return Snapshot.of(registers, read)
    finally:
        _ask(_DETACH, tid, report.si_status if report.si_status < signal.NSIG else 0)


def _restart_interrupted_call(tid: int, words: "ctypes.Array[ctypes.c_long]") -> None:
    """The thread may have entered a call just as it was paused, and the pause must not make that call fail.

    The kernel then makes the call again. If a signal of the job's own arrives too, the call still gets EINTR.
    """
    call = words[_SYSTEM_CALL]
    # An interrupted `close` has closed its descriptor all the same.
    if call < 0 or call == _CLOSE or words[_RESULT] != -errno.EINTR:
        return
    words[_RESULT] = -_RESTART_UNLESS_HANDLED
    _ask(_SET_REGISTERS, tid, ctypes.addressof(words))


def _ask(request: int, tid: int, data: int = 0) -> None:
    if _ptrace(request, tid, None, data) == -1:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
