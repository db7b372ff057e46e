"""Small files in a private folder that something else may empty.

systemd's `RemoveIPC` empties a user's /dev/shm at their last logout, as after an ssh to the node, and cleaners do the
same to /tmp. So each process remembers the files that it answers for, and puts them back.
"""

import contextlib
import errno
import fcntl
import os
import stat
from pathlib import Path


class KeptFiles:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._contents: dict[str, bytes] = {}
        self._locks: set[str] = set()

    def names(self) -> list[str]:
        try:
            return os.listdir(self._folder)
        except OSError:
            return []

    def read(self, name: str) -> bytes:
        """For a file that never changes. It is kept from now on."""
        if name not in self._contents:
            self._contents[name] = (self._folder / name).read_bytes()
        return self._contents[name]

    def write(self, name: str, content: bytes, *, keep: bool = True) -> None:
        if content:
            draft = self._folder / f".{name}.{os.getpid()}"
            draft.touch(0o600)
            draft.write_bytes(content)
            draft.replace(self._folder / name)
        else:  # A full disk is unlikely to refuse this.
            os.close(os.open(self._folder / name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600))
        if keep:
            self._contents[name] = content

    def keep_empty(self, name: str) -> None:
        self._contents[name] = b""

    def release(self, name: str) -> None:
        self._contents.pop(name, None)

    def lock(self, name: str) -> bool:
        """Holds it until this process ends. False if another does."""
        descriptor = os.open(self._folder / name, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return False
        self._locks.add(name)
        return True

    def put_back(self, names: list[str]) -> None:
        """Whichever of the kept files are not among `names`."""
        lost = self._contents.keys() - names
        lost_locks = self._locks.difference(names)
        if not lost and not lost_locks:
            return
        with contextlib.suppress(FileExistsError):
            self._folder.mkdir(0o700)
        found = self._folder.lstat()
        if found.st_uid != os.geteuid() or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o077:
            raise PermissionError(errno.EACCES, "another user has taken the folder's name")
        for name in lost_locks:
            self.lock(name)
        for name in lost:
            self.write(name, self._contents[name])
