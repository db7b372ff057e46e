"""Where incidents go by default, and whether they outlast the job there. A container's own files do not."""

import contextlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

DEFAULT_OUT = Path("flightrec-out")

# Where each scheduler says that the job was submitted from.
_SUBMITTED_FROM = ("SLURM_SUBMIT_DIR", "PBS_O_WORKDIR", "LS_SUBCWD")
_CONTAINER_VARIABLES = ("ENROOT_PID", "APPTAINER_CONTAINER", "SINGULARITY_CONTAINER", "KUBERNETES_SERVICE_HOST")
_CONTAINER_FILES = ("/.dockerenv", "/run/.containerenv")
_LAYERED = ("overlay", "fuse.fuse-overlayfs", "aufs")
_IN_MEMORY = ("tmpfs", "ramfs")
_WITH_SUBVOLUMES = ("btrfs", "zfs")


@dataclass(frozen=True)
class _Mount:
    point: Path
    folder: str  # Of its file system, that is mounted there.
    kind: str


def default_out() -> Path:
    if is_fleeting(DEFAULT_OUT):
        for variable in _SUBMITTED_FROM:
            submitted_from = Path(os.environ.get(variable) or os.devnull)
            if os.path.isdir(submitted_from) and os.access(submitted_from, os.W_OK) and not is_fleeting(submitted_from):
                return submitted_from / DEFAULT_OUT
    return DEFAULT_OUT


def is_fleeting(path: Path) -> bool:
    """Whether it is in a container, and on nothing that was mounted from outside."""
    with contextlib.suppress(OSError, ValueError):
        mounts = _mounts()
        if _is_a_container(_mount_of(Path("/"), mounts)):
            mount = _mount_of(Path(os.path.realpath(path)), mounts)
            return mount.point == Path("/") or mount.kind in _IN_MEMORY
    return False


def _is_a_container(root: _Mount) -> bool:
    if root.kind in _LAYERED or any(name in os.environ for name in _CONTAINER_VARIABLES):
        return True
    # These files are not enough by themselves, since a virtual machine that was built from an image has them too.
    if root.kind in _WITH_SUBVOLUMES:
        return any(map(os.path.exists, _CONTAINER_FILES))
    return root.folder != "/"  # enroot, and so pyxis, makes a folder of the host the root.


def _mount_of(path: Path, mounts: list[_Mount]) -> _Mount:
    """Of two at one place, the later hides the earlier. Raises ValueError in a chroot that lists none for it."""
    above = [mount for mount in reversed(mounts) if path.is_relative_to(mount.point)]
    return max(above, key=lambda mount: len(mount.point.parts))


def _mounts() -> list[_Mount]:
    mounts = []
    for line in os.fsdecode(Path("/proc/self/mountinfo").read_bytes()).splitlines():
        place, _, file_system = line.partition(" - ")
        folder, point = place.split(" ")[3:5]
        point = re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), point)
        mounts.append(_Mount(Path(point), folder, file_system.split(" ")[0]))
    return mounts
