"""OUT/JOB/.live: where the hosts of a live job find each other, on a file system that they share.

    collector-N   the ticket of the node that runs the collector. The highest N counts
    beat          changes while that node lives. No clock is compared, since hosts' clocks differ
    knock         an agent on another node asks the collector to listen on TCP
    ask-ID        `flightrec collect` asks for a verdict, and answer-ID is that
    standby       the incident to be, of a job that is stuck and may be killed at any moment

Any call here can block for as long as that file system does. Changes are found by listing the folder and opening
files, because NFS checks its caches then.
"""

import contextlib
import errno
import os
import secrets
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import msgspec

from flightrec.storage import publish

NAME = ".live"
STANDBY = "standby"

_TICKET = "collector-"
_MADE = "made-"
_LARGEST_TICKET = 1 << 16


class CollectorClaim(msgspec.Struct, frozen=True):
    node: str
    host: str
    place: str  # Equal for the folders that one job has on one node, one after another.
    secret: str  # Empty where the user has given one.
    port: int = 0  # 0 until somebody knocks.
    addresses: tuple[str, ...] = ()


@dataclass(frozen=True)
class Rendezvous:
    job_folder: Path

    @property
    def path(self) -> Path:
        return self.job_folder / NAME

    def names(self) -> list[str]:
        """Empty if there is no board. One that is not this user's alone is refused, since it holds the secret."""
        try:
            names, found = os.listdir(self.path), self.path.lstat()
        except (FileNotFoundError, NotADirectoryError):
            return []
        if found.st_mode & 0o077 or (found.st_uid != os.geteuid() and found.st_uid != self._my_uid_there()):
            raise PermissionError(errno.EACCES, f"{self.path} is not private to you")
        return names

    def open(self) -> None:
        """Makes the folder, and notes how many above it are to go with it."""
        made = sum(not folder.exists() for folder in self.path.parents)
        self.job_folder.mkdir(parents=True, exist_ok=True)
        self.path.mkdir(0o700, exist_ok=True)
        self.names()
        self.put(f"{_MADE}{made}", b"")

    def close(self) -> None:
        """Nodes may all try at once. The one whose rename succeeds does the whole of it."""
        made = 0
        try:
            self.rescue_standby()
            closed = self.path.rename(self.path.with_name(f"{NAME}-{secrets.token_hex(4)}"))
            made = _highest(_MADE, os.listdir(closed))
            shutil.rmtree(closed, ignore_errors=True)
            for folder in self.path.parents[:made]:
                folder.rmdir()
        except OSError:
            with contextlib.suppress(OSError):
                if made:  # If a node has opened the board anew, the folders go with that.
                    self.put(f"{_MADE}{made}", b"")

    def rescue_standby(self) -> None:
        """A standby that is still here is all that a job that was killed outright has left."""
        if STANDBY in self.names():
            with contextlib.suppress(FileNotFoundError):  # Another node has been quicker.
                publish(self.path / STANDBY, self.job_folder)

    def ticket(self) -> tuple[int, CollectorClaim | None]:
        """The highest number, which is 0 if there is none, and that ticket unless it is still being written."""
        number = _highest(_TICKET, self.names())
        try:
            return number, msgspec.json.decode(self.get(f"{_TICKET}{number}")[:_LARGEST_TICKET], type=CollectorClaim)
        except (ValueError, msgspec.MsgspecError):
            return number, None

    def claim(self, number: int, ticket: CollectorClaim) -> bool:
        """False if another node has been quicker to take that number."""
        self.open()
        try:
            os.close(os.open(self.path / f"{_TICKET}{number}", os.O_CREAT | os.O_EXCL, 0o600))
        except FileExistsError:
            return False
        self.post(number, ticket)
        return True

    def post(self, number: int, ticket: CollectorClaim) -> None:
        self.put(f"{_TICKET}{number}", msgspec.json.encode(ticket))

    def beat(self) -> None:
        self.put("beat", secrets.token_bytes(8))

    def put(self, name: str, content: bytes) -> None:
        descriptor, draft = tempfile.mkstemp(prefix=".", dir=self.path)
        try:
            with open(descriptor, "wb") as file:
                file.write(content)
            os.replace(draft, self.path / name)
        except OSError:
            os.unlink(draft)
            raise

    def get(self, name: str) -> bytes:
        try:
            return (self.path / name).read_bytes()
        except OSError:
            return b""

    def drop(self, name: str) -> None:
        with contextlib.suppress(OSError):
            (self.path / name).unlink()

    def _my_uid_there(self) -> int:
        """NFS maps root, and a container's user, to somebody else."""
        with tempfile.TemporaryFile(dir=self.job_folder) as file:
            return os.fstat(file.fileno()).st_uid


def _highest(prefix: str, names: list[str]) -> int:
    numbers = (name.removeprefix(prefix) for name in names if name.startswith(prefix))
    return max(map(int, filter(str.isdecimal, numbers)), default=0)
