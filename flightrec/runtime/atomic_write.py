"""Writes a file so that a reader sees either its old content or all of the new."""

import contextlib
import os
from pathlib import Path

_OWNER_ONLY = 0o600


def write_atomically(path: Path, content: bytes, *, mode: int = _OWNER_ONLY, sync: bool = False) -> None:
    """Writes the content to a hidden file beside `path`, and then renames that file to `path`.

    The umask applies to `mode`. With `sync`, the content has reached the disk before it takes the name.
    If this raises, `path` is as it was.
    """
    # The name is random because writers on several hosts may share the folder, and their pids may be equal.
    draft = path.with_name(f".draft-{os.urandom(8).hex()}")
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            if sync:
                file.flush()
                os.fsync(descriptor)
        draft.replace(path)
    except BaseException:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise
