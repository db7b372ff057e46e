"""Lets the processes of one job on one node share a runtime folder.

A folder is named for the job's token, the node's tag and a generation. Each member has a file there, named
PID-STARTED and its role, and the folder is open while one of its members lives. The first process to come makes the
folder under another name and then renames it, so nobody finds it half made.
"""

from __future__ import annotations

import os

from . import _names

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _socket import socket
    from collections.abc import Iterator

_ROLES = (_names.WRAPPER, _names.ROOT, _names.TASK)
_MOST_TRIES = 3
_LARGEST_32_BIT_PRIME = 4294967291

_LONGEST_PARENT_BYTES = 48  # The whole path of a socket has at most 107 bytes.
_SMALLEST_SHARED_MEMORY_BYTES = 512 << 20  # A container's /dev/shm has 64 MB, and the job needs them.
_NEEDED_BYTES = 32 << 20

# These are parts of a file's mode.
_FILE_TYPE = 0o170000
_DIRECTORY = 0o040000
_ACCESS_BY_OTHERS = 0o077

# These are fields of /proc/PID/stat, counted from the one after the command's name.
_STATE_FIELD = 0
_PARENT_FIELD = 1
_START_TIME_FIELD = 19
_DEAD_STATES = ("Z", "X")


def tag() -> str:
    """Returns eight digits that differ between hosts, and between containers whose pids or /dev/shm differ."""
    facts = [os.uname().nodename]
    for path in ("/proc/self/ns/pid", "/dev/shm"):
        try:
            status = os.stat(path)
        except OSError:
            continue
        facts.append(f"{status.st_dev}:{status.st_ino}")
    # A remainder serves as the hash, because `hashlib` is slow to import.
    number = int.from_bytes(os.fsencode(" ".join(facts)), "big")
    return f"{number % _LARGEST_32_BIT_PRIME:08x}"


def parents() -> list[str]:
    """Returns the places where a runtime folder may be, the best first."""
    places = []
    for place in ("/dev/shm", "/tmp", os.environ.get("TMPDIR", "")):
        is_usable = place.startswith("/") and len(os.fsencode(place)) <= _LONGEST_PARENT_BYTES
        if is_usable and place not in places:
            places.append(place)
    return sorted(places, key=_is_short_of_room)


def token_of(folder: str) -> str:
    """Returns the job's token from the name of its runtime folder."""
    return os.path.basename(folder).split("-")[1]


def enter(token: str, role: str, *, alone: bool = False) -> tuple[str, socket | None]:
    """Joins or makes the job's folder. Returns it, with the agent's listener if this process has made both.

    With `alone`, a folder that is open already is another job's, and that is a FileExistsError.
    """
    if os.readlink("/proc/self") != str(os.getpid()):
        raise OSError("/proc is that of another pid namespace; mount a new one")
    stem = f"{_names.RUNTIME_PREFIX}{token}-{tag()}-"
    failure = OSError("no room for a runtime folder")
    for _ in range(_MOST_TRIES):
        existing = _find_folders(stem)
        folder = _first_open_folder(existing)
        if folder is None:
            try:
                return _make_in_best_parent(stem, existing, role)
            except OSError as error:
                failure = error
                continue
        if alone:
            raise FileExistsError(folder)
        try:
            join(folder, role)
        except FileNotFoundError:  # Its last member has just left.
            continue
        return folder, None
    raise failure


def join(folder: str, role: str) -> None:
    """Makes this process a member. A task whose ancestor is a member is part of the job already."""
    files = os.listdir(folder)
    if role == _names.TASK:
        if _names.REACHED not in files:
            _touch(os.path.join(folder, _names.REACHED))
        if not _members_among(files).isdisjoint(_self_and_ancestors()):
            return
    own_name = next(_self_and_ancestors())
    _touch(os.path.join(folder, own_name + role))


def listen(folder: str) -> socket:
    """Makes the socket on which the agent hears from the hooks."""
    import _socket

    listener = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    try:
        listener.bind(os.fsencode(os.path.join(folder, _names.AGENT_SOCKET)))
        listener.listen(_socket.SOMAXCONN)
    except OSError:
        listener.close()
        raise
    return listener


def is_private(folder: str) -> bool:
    """Returns whether this is a folder that only this user can enter. Another user could guess its name and take it."""
    try:
        status = os.lstat(folder)
    except OSError:
        return False
    is_a_directory = status.st_mode & _FILE_TYPE == _DIRECTORY
    admits_others = status.st_mode & _ACCESS_BY_OTHERS
    return is_a_directory and not admits_others and status.st_uid == os.geteuid()


def _is_short_of_room(parent: str) -> bool:
    try:
        disk = os.statvfs(parent)
    except OSError:
        return True
    total_bytes = disk.f_blocks * disk.f_frsize
    free_bytes = disk.f_bavail * disk.f_frsize
    if parent == "/dev/shm" and total_bytes < _SMALLEST_SHARED_MEMORY_BYTES:
        return True
    return free_bytes < _NEEDED_BYTES


def _find_folders(stem: str) -> list[str]:
    """Returns the folders of all generations, whether they are open or not."""
    folders = []
    for parent in parents():
        for name in _list_or_nothing(parent):
            if name.startswith(stem):
                folders.append(os.path.join(parent, name))
    return folders


def _first_open_folder(folders: list[str]) -> str | None:
    for folder in sorted(folders):
        if _is_open(folder):
            return folder
    return None


def _is_open(folder: str) -> bool:
    members = _members_among(_list_or_nothing(folder))
    return is_private(folder) and any(_is_alive(member) for member in members)


def _make_in_best_parent(stem: str, existing: list[str], role: str) -> tuple[str, socket]:
    failure = OSError("no room for a runtime folder")
    for parent in parents():
        folder = _first_free_name(os.path.join(parent, stem), existing)
        try:
            return folder, _make(folder, role)
        except OSError as error:
            if os.path.lexists(folder):
                raise  # Another process was first, so the caller must look again.
            failure = error
    raise failure


def _first_free_name(prefix: str, existing: list[str]) -> str:
    generation = 0
    while f"{prefix}{generation}" in existing:
        generation += 1
    return f"{prefix}{generation}"


def _make(folder: str, role: str) -> socket:
    """Makes the folder with its listener in it from the start, so that even an immediate crash is heard."""
    draft_name = f".{_names.RUNTIME_PREFIX}{os.urandom(8).hex()}"
    draft = os.path.join(os.path.dirname(folder), draft_name)
    os.mkdir(draft, 0o700)
    listener = None
    try:
        join(draft, role)
        listener = listen(draft)
        os.rename(draft, folder)
    except OSError:
        if listener is not None:
            listener.close()
        _remove_folder(draft)
        raise
    return listener


def _remove_folder(folder: str) -> None:
    for name in _list_or_nothing(folder):
        os.unlink(os.path.join(folder, name))
    os.rmdir(folder)


def _members_among(files: list[str]) -> set[str]:
    """Returns PID-STARTED of each member that has one of these files."""
    members = set()
    for name in files:
        if name.endswith(_ROLES):
            member, _, _ = name.rpartition(".")
            members.add(member)
    return members


def _is_alive(member: str) -> bool:
    pid, _, _ = member.partition("-")
    holder_of_the_pid, _ = _look_up(pid)
    return holder_of_the_pid == member


def _self_and_ancestors() -> Iterator[str]:
    """Yields PID-STARTED of this process, and then of each ancestor."""
    process, parent_pid = _look_up(str(os.getpid()))
    while process:
        yield process
        process, parent_pid = _look_up(parent_pid)


def _look_up(pid: str) -> tuple[str, str]:
    """Returns PID-STARTED and the parent's pid, or two empty strings if no such process lives."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            _, _, after_name = stat.read().rpartition(b")")
    except OSError:
        return "", ""
    fields = after_name.decode().split()
    if not fields or fields[_STATE_FIELD] in _DEAD_STATES:
        return "", ""
    return f"{pid}-{fields[_START_TIME_FIELD]}", fields[_PARENT_FIELD]


def _touch(path: str) -> None:
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))


def _list_or_nothing(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []
