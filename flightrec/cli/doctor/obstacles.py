"""Finds why tracing a process is refused, and gives the one remedy for that."""

import os
import subprocess
import sys
from pathlib import Path

from flightrec.programs.proc_status import read_status

_YAMA_SCOPE_FILE = Path("/proc/sys/kernel/yama/ptrace_scope")
_YAMA_OFF = 0
_YAMA_ANCESTORS_ONLY = 1
_YAMA_ADMINISTRATORS_ONLY = 2
_YAMA_NOBODY = 3

_CAP_SYS_PTRACE = 1 << 19
_HOW_TO_ADD_THE_CAPABILITY = "`--cap-add SYS_PTRACE` in Docker, `capabilities: {add: [SYS_PTRACE]}` in Kubernetes"

# No process has this pid, so the kernel says ESRCH, unless a seccomp filter answers first.
_SECCOMP_TEST = """
import ctypes, errno, sys
PTRACE_ATTACH = 16
ctypes.CDLL(None, use_errno=True).ptrace(PTRACE_ATTACH, 2**31 - 1, None, None)
sys.exit(ctypes.get_errno() != errno.ESRCH)
"""


def remedy_for_refusal(pid: int) -> str:
    our_status = read_status(f"/proc/{os.getpid()}")
    their_status = read_status(f"/proc/{pid}")
    if _seccomp_forbids_ptrace():
        return (
            "A seccomp filter forbids ptrace."
            f" Allow ptrace and process_vm_readv in its profile: {_HOW_TO_ADD_THE_CAPABILITY}."
        )
    tracer_pid = their_status.get("TracerPid", "0")
    if tracer_pid != "0":
        return f"Pid {tracer_pid} is tracing the process already. Detach that."

    capabilities = int(our_status.get("CapEff", "0"), 16)
    is_privileged = bool(capabilities & _CAP_SYS_PTRACE)
    if not is_privileged and _real_uid(their_status) != _real_uid(our_status):
        return "The process is another user's. Run flightrec as that user."
    if not is_privileged and not _may_read_executable_link(pid):
        return (
            "The process is not dumpable, or has capabilities that you lack. Start it under `flightrec run`,"
            f" or give flightrec CAP_SYS_PTRACE: {_HOW_TO_ADD_THE_CAPABILITY}."
        )

    scope = _read_yama_scope()
    if scope == _YAMA_NOBODY:
        return "Yama forbids all tracing until the next boot. Set kernel.yama.ptrace_scope to 1, and reboot."
    if scope == _YAMA_ADMINISTRATORS_ONLY and not is_privileged:
        return "Yama lets only administrators trace. Ask for `sysctl kernel.yama.ptrace_scope=1`."
    if scope == _YAMA_ANCESTORS_ONLY and not is_privileged:
        return "Yama protects a job that was not started under flightrec. Use sudo for `collect --pid`."
    return "A security module (AppArmor or SELinux) may forbid it: look for a denial in the audit log."


def _seccomp_forbids_ptrace() -> bool:
    # A filter may kill the caller, so the test has a process of its own.
    result = subprocess.run([sys.executable, "-I", "-S", "-c", _SECCOMP_TEST], capture_output=True, check=False)
    return result.returncode != 0


def _real_uid(status: dict[str, str]) -> str | None:
    uids = status.get("Uid", "").split()
    return uids[0] if uids else None


def _may_read_executable_link(pid: int) -> bool:
    # This takes the same rights as tracing, and Yama has no say in it.
    try:
        os.readlink(f"/proc/{pid}/exe")
    except OSError:
        return False
    return True


def _read_yama_scope() -> int:
    try:
        return int(_YAMA_SCOPE_FILE.read_text())
    except (OSError, ValueError):
        return _YAMA_OFF
