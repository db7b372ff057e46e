"""A live job's private folder on one node, through which its processes there find each other.

It holds the rings, the daemons' sockets and a few small files, and goes when the job does. hooks/_node.py makes it.
"""

import contextlib
import fcntl
import math
import os
import secrets
import shutil
import time
from pathlib import Path
from typing import Annotated, Literal, get_args

import msgspec
import psutil

from flightrec.runtime.kept_files import KeptFiles

Daemon = Literal["agent", "collector"]
OnHang = Literal["report", "kill"]
Role = Literal["wrapper", "root", "task", "finished", "failed"]
# elected: the collector runs on this node. reached: the hooks have run.
Fact = Literal["elected", "killed", "reached"]

SECRET_VARIABLE = "FLIGHTREC_SECRET"
ON_INCIDENT_S = 30.0
COLLECTOR_SOCKET = "collector.sock"

_ROLES = get_args(Role)
_STARTING_S = 60


class Pid(msgspec.Struct, frozen=True):
    """A process on this host that a reused pid is never mistaken for."""

    pid: int
    started: int

    @classmethod
    def of(cls, pid: int) -> "Pid":
        return cls(pid, int(stat_fields(pid)[19]))

    @classmethod
    def of_file(cls, name: str) -> "Pid":
        """The process that a file in the runtime folder is named after."""
        return cls(*map(int, name.partition(".")[0].split("-")))

    def state(self) -> str:
        """The kernel's letter for the process, or X if it is gone."""
        try:
            fields = stat_fields(self.pid)
        except OSError:
            return "X"
        return fields[0].decode() if int(fields[19]) == self.started else "X"

    def alive(self) -> bool:
        return self.state() not in "XZ"

    def descendants(self) -> list[psutil.Process]:
        try:
            return psutil.Process(self.pid).children(recursive=True) if self.alive() else []
        except psutil.Error:
            return []


def stat_fields(pid: int) -> list[bytes]:
    """/proc/PID/stat from the state on. The name before it may hold anything, brackets too."""
    descriptor = os.open(f"/proc/{pid}/stat", os.O_RDONLY)  # An agent does this all day, and `open` doubles the cost.
    try:
        content = os.read(descriptor, 4096)
    finally:
        os.close(descriptor)
    if not content:
        raise ProcessLookupError(pid)
    return content.rpartition(b")")[2].split()


class Job(msgspec.Struct, frozen=True):
    """What every node is told of the job."""

    name: Annotated[str, msgspec.Meta(pattern=r"\A\w[\w.+=@-]*\Z", max_length=120)]  # It names a folder.
    out: bytes  # An absolute path, which need not be valid UTF-8.
    timeout_s: float | None  # None is `auto`.
    on_hang: OnHang
    hold_s: float
    collector: tuple[str, int] | None = None  # Its host and port, if the user has named them.
    shared: bool = False  # Other wrappers may be part of it, so the collector is elected.
    announced: bool = False  # Other hosts are likely to look for it under `out`.
    relay: bool = True  # Each node has a standard error of its own, so each prints the verdict.
    remind: bool = True  # Repeat the verdict's first line when the job ends.
    on_incident: bytes = b""  # A shell command, to be run in `cwd`.
    cwd: bytes = b"/"
    metrics: tuple[str, int] | None = None
    most_incidents: int = 20
    most_bytes: int = 1 << 30
    ras: bool = False  # NCCL's RAS may be asked at each capture of a stall.
    out_is_fleeting: bool = False  # It is inside a container, and goes with that.

    @property
    def out_folder(self) -> Path:
        return Path(os.fsdecode(self.out))

    @property
    def folder(self) -> Path:
        return self.out_folder / self.name


class Runtime:
    """The folder can be emptied under a live job, so a process that is known to live is never missed for its file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._files = KeptFiles(path)
        self._members: dict[Pid, str] = {}  # With their roles, as last seen.
        self._daemons: dict[Daemon, Pid | None] = {}

    @property
    def address(self) -> str:
        return f"ipc://{self.path}/{COLLECTOR_SOCKET}"

    @property
    def place(self) -> str:
        return self.path.name.rpartition("-")[0]

    def names(self) -> list[str]:
        return self._files.names()

    def mend(self, also: tuple[str, ...] = ()) -> list[str]:
        """Puts back the files that this process answers for, and returns the names that it found.

        From now on it `also` answers for the empty files whose names end so.
        """
        names = self.names()
        for name in names:
            if name.endswith(also):
                self._files.keep_empty(name)
        self._files.put_back(names)
        return names

    def job(self) -> Job:
        return msgspec.json.decode(self._files.read("job.json"), type=Job)

    def describe(self, job: Job, secret: str) -> None:
        self._files.write("node", secrets.token_hex(8).encode())
        self._files.write("secret", os.fsencode(secret))
        self._files.write("job.json", msgspec.json.encode(job))

    def node(self) -> str:
        return self._files.read("node").decode()

    def secret(self) -> str:
        """The user's own, or empty."""
        return os.fsdecode(self._files.read("secret"))

    def members(self, *roles: Role) -> list[Pid]:
        """Dead or alive. A wrapper's role becomes its outcome once its command has ended."""
        listed = {}
        for name in sorted(self.names()):
            role = name.rpartition(".")[2]
            if role in _ROLES:
                listed[Pid.of_file(name)] = role
        for member, role in self._members.items():
            if member not in listed and member.alive():
                listed[member] = role
        self._members = listed
        return [member for member, role in listed.items() if role in roles]

    def admit(self, process: Pid, role: Role) -> None:
        self._files.write(_member(process, role), b"")

    def retire(self, wrapper: Pid, outcome: Literal["finished", "failed"]) -> None:
        self._files.release(_member(wrapper, "wrapper"))
        (self.path / _member(wrapper, "wrapper")).rename(self.path / _member(wrapper, outcome))

    def forget(self, task: Pid) -> None:
        self._files.release(_member(task, "task"))
        (self.path / _member(task, "task")).unlink(missing_ok=True)

    def ended(self) -> bool:
        """Whether the job is over on this node. While a wrapper lives it says so itself, with the outcome."""
        return not any(member.alive() for member in self.members("wrapper", "root", "task"))

    def is_deserted(self) -> bool:
        """Whether no wrapper is left to clean up, either."""
        return not any(member.alive() for member in self.members(*_ROLES))

    def is_wrapped(self) -> bool:
        return bool(self.members("wrapper", "finished", "failed"))

    def finished(self) -> bool | None:
        """Whether every command ended by itself, with status 0. None where there was no wrapper to see it."""
        return not self.members("wrapper", "failed") if self.is_wrapped() else None

    def claim(self, daemon: Daemon) -> bool:
        """Makes this process the node's one such daemon, until it ends. False if there is another."""
        for _ in range(10):  # Somebody may only be looking whether it is held.
            if self._files.lock(f"{daemon}.lock"):
                self.register(daemon, os.getpid())
                return True
            time.sleep(0.02)
        return False

    def in_use(self) -> bool:
        """Whether a daemon holds the folder. Unlike a pid, this holds across containers that share it."""
        try:
            for path in self.path.glob("*.lock"):
                with path.open("rb") as lock:
                    fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            starting = not (self.path / "agent.lock").exists()
            return starting and time.time() - self.path.stat().st_mtime < _STARTING_S
        except OSError:
            return True

    def register(self, daemon: Daemon, pid: int) -> None:
        process = self._daemons[daemon] = Pid.of(pid)
        self._files.write(f"{daemon}.pid", b"%d %d" % (process.pid, process.started), keep=pid == os.getpid())

    def unregister(self, daemon: Daemon) -> None:
        """The file is emptied and not removed, because a missing one may only have been lost."""
        self._daemons[daemon] = None
        with contextlib.suppress(OSError):
            self._files.write(f"{daemon}.pid", b"")

    def registered(self, daemon: Daemon) -> Pid | None:
        """The daemon, dead or alive, unless it has not started or has left in good order."""
        with contextlib.suppress(OSError):
            words = (self.path / f"{daemon}.pid").read_bytes().split()
            self._daemons[daemon] = Pid(*map(int, words)) if words else None
        return self._daemons.get(daemon)

    def daemon(self, daemon: Daemon) -> Pid | None:
        """The daemon, if it is alive."""
        process = self.registered(daemon)
        return process if process and process.alive() else None

    def mark(self, fact: Fact) -> None:
        (self.path / fact).touch(0o600)

    def unmark(self, fact: Fact) -> None:
        self._files.release(fact)
        (self.path / fact).unlink(missing_ok=True)

    def marked(self, fact: Fact) -> bool:
        return (self.path / fact).exists()

    def note_sigusr1(self) -> None:
        """A process other than the agent has had that signal."""
        with contextlib.suppress(OSError):
            self._files.write("sigusr1", repr(time.monotonic()).encode(), keep=False)

    def others_signalled_at(self) -> float:
        try:
            return float((self.path / "sigusr1").read_bytes())
        except (OSError, ValueError):
            return -math.inf

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


def _member(process: Pid, role: Role) -> str:
    return f"{process.pid}-{process.started}.{role}"


def ancestors_of(pid: int) -> list[int]:
    """Nearest first."""
    ancestors: list[int] = []
    with contextlib.suppress(OSError):
        while (pid := int(stat_fields(pid)[1])) and pid not in ancestors:
            ancestors.append(pid)
    return ancestors
