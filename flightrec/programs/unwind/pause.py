"""Copies the registers and stack of a thread that is computing, while it is paused for a fraction of a millisecond.

PTRACE_SEIZE sends no signal, so whatever becomes of this process, the kernel lets the thread go on as it was.
"""

import ctypes
import errno
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

from flightrec.programs.unwind.registers import REGISTER_NAMES
from flightrec.programs.unwind.snapshot import ReadMemory, Snapshot, copy_stack

# The kernel's constants, under its own names.
_PTRACE_GETREGS = 12
_PTRACE_SETREGS = 13
_PTRACE_DETACH = 17
_PTRACE_SEIZE = 0x4206
_PTRACE_INTERRUPT = 0x4207
_WALL = 0x40000000  # Wait for any kind of thread.
_SYS_CLOSE = 3
_ERESTARTNOHAND = 514  # Make the call again, unless a signal handler runs first.

_STOP_DEADLINE_S = 1.0  # The thread runs on meanwhile.
_STOP_POLL_S = 0.00005
_WORD_MASK = (1 << 64) - 1

_USER_REGS_FIELDS = (
    "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi orig_rax rip cs eflags rsp ss"
    " fs_base gs_base ds es fs gs"
)


class _UserRegs(ctypes.Structure):
    """x86-64's `user_regs_struct`. In a system call, `orig_rax` has the call's number and `rax` has its result."""

    _fields_ = [(name, ctypes.c_long) for name in _USER_REGS_FIELDS.split()]


_libc_ptrace = ctypes.CDLL(None, use_errno=True).ptrace
_libc_ptrace.argtypes = (ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)
_libc_ptrace.restype = ctypes.c_long


def snapshot_in_a_pause(tid: int, read_stack: ReadMemory) -> Snapshot | None:
    """Returns a snapshot, or None for a thread that has ended, does not stop, or may not be traced."""
    # A thread that has not stopped cannot be detached from. The end of the one that traces it does that.
    with ThreadPoolExecutor(1) as tracer:
        try:
            return tracer.submit(_pause_and_copy, tid, read_stack).result()
        except OSError:
            return None


def _pause_and_copy(tid: int, read_stack: ReadMemory) -> Snapshot | None:
    _ptrace(_PTRACE_SEIZE, tid)
    _ptrace(_PTRACE_INTERRUPT, tid)
    stop_status = _wait_for_stop(tid)
    if stop_status is None:
        return None
    try:
        user_regs = _UserRegs()
        _ptrace(_PTRACE_GETREGS, tid, ctypes.addressof(user_regs))
        _restart_interrupted_call(tid, user_regs)
        registers = {}
        for number, name in enumerate(REGISTER_NAMES):
            registers[number] = getattr(user_regs, name) & _WORD_MASK
        return copy_stack(registers, read_stack)
    finally:
        # If a signal of the job's own stopped the thread first, it must still be delivered.
        is_a_signal = stop_status < signal.NSIG
        _ptrace(_PTRACE_DETACH, tid, stop_status if is_a_signal else 0)


def _wait_for_stop(tid: int) -> int | None:
    """Returns the status that the thread has stopped with, or None if it has ended or is out of time."""
    deadline = time.monotonic() + _STOP_DEADLINE_S
    # WNOWAIT leaves the report in place, so that a signal on its way is delivered even if this process dies.
    flags = os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT | _WALL
    report = os.waitid(os.P_PID, tid, flags)
    while report is None and time.monotonic() < deadline:
        time.sleep(_STOP_POLL_S)
        report = os.waitid(os.P_PID, tid, flags)
    if report is None or report.si_code not in (os.CLD_TRAPPED, os.CLD_STOPPED):
        return None
    return report.si_status


def _restart_interrupted_call(tid: int, user_regs: _UserRegs) -> None:
    """Has the kernel repeat a call that the thread entered just as it was paused, which would otherwise fail.

    If a signal of the job's own arrives too, the call still gets EINTR.
    """
    is_in_a_call = user_regs.orig_rax >= 0
    if not is_in_a_call or user_regs.rax != -errno.EINTR:
        return
    # An interrupted `close` has closed its descriptor all the same.
    if user_regs.orig_rax == _SYS_CLOSE:
        return
    user_regs.rax = -_ERESTARTNOHAND
    _ptrace(_PTRACE_SETREGS, tid, ctypes.addressof(user_regs))


def _ptrace(request: int, tid: int, data: int = 0) -> None:
    if _libc_ptrace(request, tid, None, data) == -1:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
