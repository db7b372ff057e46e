"""Keeps small files in a private folder that something else may empty.

systemd's `RemoveIPC` empties a user's /dev/shm at their last logout, as after an ssh to the node, and cleaners do the
same to /tmp. So each process remembers the files that it is responsible for, and puts them back.
"""

import contextlib
import errno
import fcntl
import os
import stat
from pathlib import Path

from flightrec.runtime.atomic_write import write_atomically

_PRIVATE_FILE = 0o600
_PRIVATE_FOLDER = 0o700
_ACCESS_BY_OTHERS = stat.S_IRWXG | stat.S_IRWXO


class KeptFiles:
    """The files of one folder that this process puts back if they are lost."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._contents: dict[str, bytes] = {}
        self._locks: set[str] = set()

    def names(self) -> list[str]:
        """Returns the names of all the files in the folder, which are none if it cannot be read."""
        try:
            return os.listdir(self._folder)
        except OSError:
            return []

    def read(self, name: str) -> bytes:
        """Returns the content of a file that never changes, and keeps that file from now on."""
        if name not in self._contents:
            self._contents[name] = (self._folder / name).read_bytes()
        return self._contents[name]

    def write(self, name: str, content: bytes, *, keep: bool = True) -> None:
        """Writes a file so that nobody finds it half written. With `keep`, the file is kept from now on."""
        path = self._folder / name
        if content:
            write_atomically(path, content)
        else:
            # Emptying a file in place needs no room, so a full disk is unlikely to refuse it.
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, _PRIVATE_FILE)
            os.close(descriptor)
        if keep:
            self._contents[name] = content

    def keep_empty(self, name: str) -> None:
        """Keeps an empty file that another process has made."""
        self._contents[name] = b""

    def release(self, name: str) -> None:
        """Stops keeping a file."""
        self._contents.pop(name, None)

    def lock(self, name: str) -> bool:
        """Locks a file until this process ends. Returns False if another process holds the lock."""
        descriptor = os.open(self._folder / name, os.O_WRONLY | os.O_CREAT, _PRIVATE_FILE)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return False
        self._locks.add(name)
        return True

    def put_back(self, names: list[str]) -> None:
        """Restores the kept files and locks that are not among `names`."""
        lost_files = self._contents.keys() - names
        lost_locks = self._locks.difference(names)
        if not lost_files and not lost_locks:
            return
        self._restore_folder()
        for name in lost_locks:
            self.lock(name)
        for name in lost_files:
            self.write(name, self._contents[name])

    def _restore_folder(self) -> None:
        with contextlib.suppress(FileExistsError):
            self._folder.mkdir(_PRIVATE_FOLDER)
        found = self._folder.lstat()
        is_our_folder = found.st_uid == os.geteuid() and stat.S_ISDIR(found.st_mode)
        if not is_our_folder or found.st_mode & _ACCESS_BY_OTHERS:
            raise PermissionError(errno.EACCES, "another user has taken the folder's name")
