"""Reads the files of /proc. One that cannot be read counts as empty."""

import os


def read_text(path: str) -> str:
    try:
        with open(path, "rb") as file:
            content = file.read()
    except OSError:
        return ""
    return content.decode(errors="replace").strip()


def read_link(path: str) -> str:
    """Returns the link's target as valid Unicode, which a file's name need not be."""
    try:
        target = os.readlink(os.fsencode(path))
    except OSError:
        return ""
    return target.decode(errors="replace")


def list_numbers(folder: str) -> list[int]:
    """Returns the pids, thread ids or descriptors that a folder lists, lowest first."""
    try:
        names = os.listdir(folder)
    except OSError:
        return []
    return sorted(int(name) for name in names if name.isdecimal())


def read_memory(pid: int, address: int, size: int) -> bytes:
    """Returns up to `size` bytes of the process's memory."""
    try:
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, address)
    except (OSError, OverflowError):
        return b""


def read_array(pid: int, address: int, *, item_bytes: int, count: int) -> bytes:
    """Returns up to `count` whole items from the process's memory."""
    content = read_memory(pid, address, item_bytes * count)
    whole_items = len(content) // item_bytes
    return content[: whole_items * item_bytes]
