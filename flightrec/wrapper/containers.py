"""Tells whether a file will outlast the job. A container's own files do not."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

_ROOT = Path("/")

_CONTAINER_VARIABLES = (
    "ENROOT_PID",
    "APPTAINER_CONTAINER",
    "SINGULARITY_CONTAINER",
    "KUBERNETES_SERVICE_HOST",
)
_CONTAINER_FILES = ("/.dockerenv", "/run/.containerenv")

# Kinds of file system.
_LAYERED = ("overlay", "fuse.fuse-overlayfs", "aufs")
_IN_MEMORY = ("tmpfs", "ramfs")
_WITH_SUBVOLUMES = ("btrfs", "zfs")

# The kernel writes a space in a mount point as \040, and so on.
_OCTAL_ESCAPE = re.compile(r"\\([0-7]{3})")


@dataclass(frozen=True)
class _Mount:
    """One line of /proc/PID/mountinfo."""

    point: Path
    folder: str  # The folder of the file system that is mounted at `point`.
    kind: str


def is_lost_with_container(path: Path) -> bool:
    """Returns whether a path is in a container, and on nothing that was mounted from outside."""
    try:
        mounts = _read_mounts()
        if not _is_container(_mount_of(_ROOT, mounts)):
            return False
        mount = _mount_of(Path(os.path.realpath(path)), mounts)
    except (OSError, ValueError):
        return False
    return mount.point == _ROOT or mount.kind in _IN_MEMORY


def _parse_mounts(mountinfo: str) -> list[_Mount]:
    """Returns the mounts in the text of /proc/PID/mountinfo, in its order."""
    mounts = []
    for line in mountinfo.splitlines():
        place, _, file_system = line.partition(" - ")
        _id, _parent_id, _device, folder, escaped_point, *_ = place.split(" ")
        kind, _, _ = file_system.partition(" ")
        point = _OCTAL_ESCAPE.sub(_unescape, escaped_point)
        mounts.append(_Mount(Path(point), folder, kind))
    return mounts


def _read_mounts() -> list[_Mount]:
    content = Path("/proc/self/mountinfo").read_bytes()
    return _parse_mounts(os.fsdecode(content))


def _unescape(match: re.Match[str]) -> str:
    return chr(int(match.group(1), 8))


def _is_container(root: _Mount) -> bool:
    if root.kind in _LAYERED:
        return True
    if any(name in os.environ for name in _CONTAINER_VARIABLES):
        return True
    # A host's own root may be a subvolume, so there it takes one of these files to show a container.
    # Elsewhere they show nothing, since a virtual machine that was built from an image has them too.
    if root.kind in _WITH_SUBVOLUMES:
        return any(os.path.exists(path) for path in _CONTAINER_FILES)
    # enroot, and so pyxis, makes a folder of the host the root.
    return root.folder != "/"


def _mount_of(path: Path, mounts: list[_Mount]) -> _Mount:
    """Returns the mount that holds a path. Raises ValueError in a chroot that lists none for it."""
    # Of two mounts at one point the later hides the earlier, and `max` takes the first of equals.
    above = [mount for mount in reversed(mounts) if path.is_relative_to(mount.point)]
    return max(above, key=lambda mount: len(mount.point.parts))
