"""What /proc says of a process. Nothing here pauses it."""

import contextlib
import ipaddress
import os
import platform
import struct
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from flightrec.agent.stacks import tracing
from flightrec.evidence.records import RunState, ThreadState
from flightrec.runtime import Pid, stat_fields

_PARENT, _FLAGS, _STARTED = 1, 6, 19  # Among `stat_fields`.
_FORKED_WITHOUT_EXEC = 0x40
_IPV4_IN_IPV6 = bytes(10) + b"\xff\xff"
_STATES: dict[str, RunState] = {
    "R": "running",
    "D": "disk-wait",
    "T": "stopped",
    "t": "stopped",
    "Z": "exited",
    "X": "exited",
}
# Only the calls that a thread is commonly found blocked in. The rest are shown by number.
_SYSCALLS = {
    "x86_64": {
        0: "read", 1: "write", 7: "poll", 17: "pread", 18: "pwrite", 19: "readv", 20: "writev",
        23: "select", 34: "pause", 35: "nanosleep", 42: "connect", 43: "accept", 44: "sendto",
        45: "recvfrom", 46: "sendmsg", 47: "recvmsg", 61: "wait4", 72: "fcntl", 73: "flock", 74: "fsync",
        202: "futex", 219: "restart_syscall", 230: "clock_nanosleep", 232: "epoll_wait", 247: "waitid",
        257: "openat", 270: "pselect", 271: "ppoll", 281: "epoll_pwait", 288: "accept4",
    },
    "aarch64": {
        22: "epoll_pwait", 25: "fcntl", 32: "flock", 56: "openat", 63: "read", 64: "write", 65: "readv",
        66: "writev", 67: "pread", 68: "pwrite", 72: "pselect", 73: "ppoll", 82: "fsync", 95: "waitid",
        98: "futex", 101: "nanosleep", 115: "clock_nanosleep", 128: "restart_syscall", 202: "accept",
        203: "connect", 206: "sendto", 207: "recvfrom", 211: "sendmsg", 212: "recvmsg", 242: "accept4",
        260: "wait4",
    },
}.get(platform.machine(), {})  # fmt: skip
_ON_A_DESCRIPTOR = {
    "read", "write", "pread", "pwrite", "readv", "writev", "connect", "accept", "accept4",
    "sendto", "recvfrom", "sendmsg", "recvmsg", "fcntl", "flock", "fsync",
}  # fmt: skip


def run_state(process: Pid) -> RunState:
    was_traced, letter = tracing.is_traced(process.pid), process.state()
    ours = letter == "t" and (was_traced or tracing.is_traced(process.pid))
    return "sleeping" if ours else _STATES.get(letter, "sleeping")


def name(pid: int) -> str:
    return _text(Path(f"/proc/{pid}/comm"))


def is_python(pid: int) -> bool:
    try:
        return os.path.basename(os.readlink(f"/proc/{pid}/exe")).startswith("python")
    except PermissionError:  # It is not dumpable.
        return os.path.basename(_text(Path(f"/proc/{pid}/cmdline")).partition("\0")[0]).startswith("python")
    except OSError:
        return False


def program_started_at(process: Pid) -> float:
    """On the clock that files are stamped by. A forked process runs what an ancestor loaded."""
    started = process.started
    try:
        fields = stat_fields(process.pid) if process.alive() else None
        while fields is not None and int(fields[_FLAGS]) & _FORKED_WITHOUT_EXEC:
            fields = stat_fields(int(fields[_PARENT]))
            started = int(fields[_STARTED])
    except OSError:
        fields = None
    if fields is None:  # Its ancestry is no longer known. The agent is as old as the job.
        started = min(started, Pid.of(os.getpid()).started)
    booted_at = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    # The start is rounded down to a tick, and no program has read a file by the end of that tick.
    return booted_at + (started + 1) / os.sysconf("SC_CLK_TCK")


def namespaces(pid: int) -> tuple[str, ...]:
    with contextlib.suppress(OSError):
        return tuple(os.readlink(f"/proc/{pid}/ns/{kind}") for kind in ("pid", "uts", "mnt"))
    return ()


def has_another_root(pid: int) -> bool:
    with contextlib.suppress(OSError):
        return not os.path.samefile(f"/proc/{pid}/root", "/")
    return False


def sleeps(pid: int) -> dict[int, int]:
    """How often each thread has gone to sleep."""
    counts = {task.name: _text(task / "status").partition("\nvoluntary_ctxt_switches:")[2] for task in _tasks(pid)}
    return {int(tid): int(text.split()[0]) for tid, text in counts.items() if text}


def tid_of_pthread(pid: int, address: int) -> int:
    """The C library keeps it near the start of the thread's own record. 0 if it is not found."""
    tids, record = {int(task.name) for task in _tasks(pid)}, _memory(pid, address, 1024)
    return next((word for word in memoryview(record[: len(record) // 4 * 4]).cast("i") if word in tids), 0)


def thread_name(pid: int, tid: int) -> str:
    return _text(Path(f"/proc/{pid}/task/{tid}/comm"))


def thread_names(pid: int) -> list[str]:
    return [_text(task / "comm") for task in _tasks(pid)]


def usage(pid: int) -> tuple[float, int] | None:
    """Seconds of CPU and bytes of I/O so far."""
    try:
        process = psutil.Process(pid)
        cpu_s = sum(process.cpu_times()[:2])
    except psutil.Error:
        return None
    try:
        io = process.io_counters()
    except (psutil.Error, AttributeError, ValueError):  # A kernel may keep no I/O accounts.
        return cpu_s, 0
    return cpu_s, io.read_chars + io.write_chars


def thread_states(pid: int) -> tuple[ThreadState, ...]:
    states = []
    for task in _tasks(pid):
        letter = _text(task / "stat").rpartition(")")[2].split()[:1]
        if not letter:
            continue
        syscall, arguments = blocked_call(pid, int(task.name))
        descriptor = next(iter(awaited_descriptors(pid, syscall, arguments, most=1)), None)
        file = _opening(pid, arguments[1]) if syscall == "openat" else _file(pid, descriptor)
        state = ThreadState(
            tid=int(task.name),
            name=_text(task / "comm"),
            state=_STATES.get(letter[0], "sleeping"),
            wait_channel=_text(task / "wchan").lstrip("0"),
            syscall=syscall,
            file=file,
            peer=_peer(pid, file.strip("socket:[]")) if file.startswith("socket:") else "",
            lock_pid=_lock_holder(pid) if syscall in ("flock", "fcntl") else None,
            mutex_holder=_mutex_holder(pid, arguments) if syscall == "futex" else None,
        )
        states.append(state)
    return tuple(states)


def blocked_call(pid: int, tid: int) -> tuple[str, list[int]]:
    fields = _text(Path(f"/proc/{pid}/task/{tid}/syscall")).split()
    if len(fields) < 7 or not fields[0].isdecimal():
        return "", []
    return _SYSCALLS.get(int(fields[0]), f"syscall {fields[0]}"), [int(field, 16) for field in fields[1:7]]


def awaited_descriptors(pid: int, call: str, arguments: list[int], most: int) -> list[int]:
    if call in ("poll", "ppoll") and arguments[1] <= most:  # How Python waits with a timeout, or on several pipes.
        entries = _memory(pid, arguments[0], 8 * arguments[1])
        return [descriptor for (descriptor,) in struct.iter_unpack("i4x", entries[: len(entries) // 8 * 8])]
    return arguments[:1] if call in _ON_A_DESCRIPTOR else []


def mapped_file(pid: int, address: int) -> str:
    for row in (line.split(maxsplit=5) for line in _text(Path(f"/proc/{pid}/maps")).split("\n")):
        start, _, end = row[0].partition("-") if len(row) == 6 else ("0", "", "0")
        if int(start, 16) <= address < int(end, 16) and row[5].startswith("/"):
            return row[5].removesuffix(" (deleted)")
    return ""


def _opening(pid: int, address: int) -> str:
    path = _memory(pid, address, 1024).partition(b"\0")[0].decode(errors="replace")
    with contextlib.suppress(OSError):
        return path and os.path.join(os.readlink(b"/proc/%d/cwd" % pid).decode(errors="replace"), path)
    return path


def _lock_holder(pid: int) -> int | None:
    """/proc/locks lists each waiter, after an arrow, under the number of the lock that blocks it."""
    rows = [line.replace("->", "-> ", 1).split() for line in _text(Path("/proc/locks")).splitlines()]
    awaited = {row[0] for row in rows if row[1] == "->" and row[5] == str(pid)}
    return next((int(row[4]) for row in rows if row[0] in awaited and row[1] != "->" and row[4].isdecimal()), None)


def _mutex_holder(pid: int, arguments: list[int]) -> int | None:
    """glibc waits on a contended mutex for its first word to stop being 2, and keeps the owner in the third."""
    words = _memory(pid, arguments[0], 12)
    if arguments[1] & 0x7F not in (0, 9) or arguments[2] != 2 or len(words) != 12:
        return None
    state, _, owner = struct.unpack("3i", words)
    return owner if state == 2 and owner > 0 and os.path.exists(f"/proc/{pid}/task/{owner}") else None


def _memory(pid: int, address: int, size: int) -> bytes:
    with contextlib.suppress(OSError, OverflowError), open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, address)
    return b""


def _file(pid: int, descriptor: int | None) -> str:
    try:
        return "" if descriptor is None else os.readlink(b"/proc/%d/fd/%d" % (pid, descriptor)).decode(errors="replace")
    except OSError:
        return ""


def listening_ports(pid: int) -> dict[int, str]:
    """Each with its address."""
    own = set()
    with contextlib.suppress(OSError):
        own = {_file(pid, int(descriptor)) for descriptor in os.listdir(f"/proc/{pid}/fd")}
    rows = (row for row in _sockets(pid, "tcp", "tcp6") if row[3] == "0A" and f"socket:[{row[9]}]" in own)
    return {port: host for host, port in (_address(row[1]) for row in rows)}


def _peer(pid: int, inode: str) -> str:
    for host, port in (_address(row[2]) for row in _sockets(pid, "tcp", "tcp6", "udp", "udp6") if row[9] == inode):
        if port:
            return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    return ""


def _sockets(pid: int, *tables: str) -> Iterator[list[str]]:
    """From the process's own tables: psutil reads this one's, which another network namespace is not in."""
    return (line.split() for table in tables for line in _text(Path(f"/proc/{pid}/net/{table}")).splitlines()[1:])


def _address(text: str) -> tuple[str, int]:
    words, _, port = text.partition(":")
    packed = b"".join(struct.pack("=I", int(words[at : at + 8], 16)) for at in range(0, len(words), 8))
    return str(ipaddress.ip_address(packed.removeprefix(_IPV4_IN_IPV6))), int(port, 16)


def _tasks(pid: int) -> list[Path]:
    try:
        return sorted(Path(f"/proc/{pid}/task").iterdir(), key=lambda task: int(task.name))
    except OSError:
        return []


def _text(path: Path) -> str:
    try:
        return path.read_bytes().decode(errors="replace").strip()
    except OSError:
        return ""
