"""Why tracing a process is refused, and the one remedy for that."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

_YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")
_CAP_SYS_PTRACE = 1 << 19
_CAPABILITY = "`--cap-add SYS_PTRACE` in Docker, `capabilities: {add: [SYS_PTRACE]}` in Kubernetes"
# No process has this pid, so the kernel says ESRCH, unless a filter speaks first. That may kill, hence a process apart.
_PROBE = """
import ctypes, errno, sys
ctypes.CDLL(None, use_errno=True).ptrace(16, 2**31 - 1, None, None)
sys.exit(ctypes.get_errno() != errno.ESRCH)
"""


def remedy(pid: int) -> str:
    ours, theirs = _status(os.getpid()), _status(pid)
    privileged = bool(int(ours.get("CapEff", "0"), 16) & _CAP_SYS_PTRACE)
    if subprocess.run([sys.executable, "-I", "-S", "-c", _PROBE], capture_output=True, check=False).returncode:
        return f"A seccomp filter forbids ptrace. Allow ptrace and process_vm_readv in its profile: {_CAPABILITY}."
    if theirs.get("TracerPid", "0") != "0":
        return f"Pid {theirs['TracerPid']} is tracing the process already. Detach that."
    if not privileged and theirs.get("Uid", "").split()[:1] != ours["Uid"].split()[:1]:
        return "The process is another user's. Run flightrec as that user."
    if not privileged and not _may_read(pid):
        return (
            "The process is not dumpable, or has capabilities that you lack. Start it under `flightrec run`,"
            f" or give flightrec CAP_SYS_PTRACE: {_CAPABILITY}."
        )
    scope = _yama_scope()
    if scope == 3:
        return "Yama forbids all tracing until the next boot. Set kernel.yama.ptrace_scope to 1, and reboot."
    if scope == 2 and not privileged:
        return "Yama lets only administrators trace. Ask for `sysctl kernel.yama.ptrace_scope=1`."
    if scope == 1 and not privileged:
        return "Yama protects a job that was not started under flightrec. Use sudo for `collect --pid`."
    return "A security module (AppArmor or SELinux) may forbid it: look for a denial in the audit log."


def _may_read(pid: int) -> bool:
    """This takes the same rights as tracing, and Yama has no say in it."""
    with contextlib.suppress(OSError):
        return bool(os.readlink(f"/proc/{pid}/exe"))
    return False


def _yama_scope() -> int:
    with contextlib.suppress(OSError, ValueError):
        return int(_YAMA.read_text())
    return 0


def _status(pid: int) -> dict[str, str]:
    with contextlib.suppress(OSError):
        lines = Path(f"/proc/{pid}/status").read_text(errors="replace").splitlines()
        return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
    return {}
