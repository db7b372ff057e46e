"""The parser of /proc/PID/maps, which lists what a process has mapped into its memory."""

import os
from typing import NamedTuple

DELETED_SUFFIX = " (deleted)"


class Mapping(NamedTuple):
    """One range of a process's addresses."""

    start: int
    end: int
    is_executable: bool
    offset: int  # Where the range begins in the file.
    device: str
    inode: int  # 0 unless a file is mapped.
    path: str  # A file's, as `os.fsdecode` gives it. Otherwise a name such as "[stack]", or empty.

    def contains(self, address: int) -> bool:
        return self.start <= address < self.end


def read_mappings(pid: int) -> list[Mapping]:
    """Returns the process's mappings, lowest address first. Raises OSError if they cannot be read."""
    with open(f"/proc/{pid}/maps", "rb") as lines:
        return [parse_mapping(line) for line in lines]


def parse_mapping(line: bytes) -> Mapping:
    # The path comes last, and may have spaces in it.
    addresses, permissions, offset, device, inode, *path = line.rstrip(b"\n").split(maxsplit=5)
    start, _, end = addresses.partition(b"-")
    return Mapping(
        start=int(start, 16),
        end=int(end, 16),
        is_executable=b"x" in permissions,
        offset=int(offset, 16),
        device=device.decode(),
        inode=int(inode),
        path=os.fsdecode(path[0]) if path else "",
    )
