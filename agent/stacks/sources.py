"""Frames as they are stored: without flightrec's own, and with source lines, so that no checkout is needed."""

import os
import re
import stat
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from flightrec import hooks
from flightrec.agent.deadline import Deadline
from flightrec.agent.processes import procfs, starts
from flightrec.evidence.masking import masked_start
from flightrec.evidence.records import Frame, ProcessId, Stacks, ThreadStack
from flightrec.hooks import STACKS_THREAD_NAME, THREAD_NAME
from flightrec.runtime import Pid

_HOOKS = str(Path(hooks.__file__).parent) + os.sep
_HANDLER = re.compile(r"(?:^|/)hooks/(?:_crash\.abi3\.so|_crash\.c|_stacks\.c)$")
_TRAMPOLINES = ("__restore_rt", "__kernel_rt_sigreturn", "<signal handler called>")
_LARGEST_FILE_BYTES = 4 << 20
_LONGEST_LINE = 200
_DEADLINE_S = 1.0


@dataclass(frozen=True)
class _File:
    lines: Sequence[bytes] = ()
    changed_at: float = 0.0


class Sources:
    def __init__(self, secrets: Collection[str] = ()) -> None:
        self.secrets = secrets
        self._files: dict[str, _File] = {}
        self._quoted: dict[bytes, str] = {}
        self._loaded_at: dict[ProcessId, float] = {}
        self._deadline = Deadline(_DEADLINE_S)

    def stacks(self, stacks: Stacks, process: ProcessId) -> Stacks:
        """The stacks with source lines, and without flightrec's own thread."""
        threads = [thread for thread in stacks.threads if not _is_ours(thread)]
        return replace(stacks, threads=tuple(replace(t, frames=self.frames(t.frames, process)) for t in threads))

    def frames(self, frames: Sequence[Frame], process: ProcessId) -> tuple[Frame, ...]:
        kept = (frame for frame in _below_our_handler(frames) if not is_in_hooks(frame))
        return tuple(self._with_source(frame, process) for frame in kept)

    def text(self, path: str, process: ProcessId) -> bytes:
        """Empty if the file cannot be read, or may not be the one that the process runs."""
        file = self._file(path, process.pid)
        return b"" if self._is_edited(file, process) else b"\n".join(file.lines)

    def _with_source(self, frame: Frame, process: ProcessId) -> Frame:
        if frame.native or frame.file.startswith("<"):
            return frame
        file = self._file(frame.file, process.pid)
        if self._is_edited(file, process):
            return replace(frame, edited=True)
        if not 0 < frame.line <= len(file.lines):
            return frame
        line = file.lines[frame.line - 1]
        if line not in self._quoted:
            self._quoted[line] = masked_start(line.decode(errors="replace").strip(), _LONGEST_LINE, self.secrets)
        return replace(frame, source=self._quoted[line])

    def _is_edited(self, file: _File, process: ProcessId) -> bool:
        if process not in self._loaded_at:
            self._loaded_at[process] = starts.program_started_at(Pid(process.pid, process.started))
        return file.changed_at > self._loaded_at[process]

    def _file(self, file: str, pid: int) -> _File:
        path = os.path.join(f"/proc/{pid}/cwd", file)
        if path == file and procfs.has_another_root(pid):
            path = f"/proc/{pid}/root{file}"
        if path not in self._files:
            try:
                self._files[path] = self._deadline.call(lambda: _read(path))
            except (OSError, ValueError):
                self._files[path] = _File()
        return self._files[path]


def is_in_hooks(frame: Frame) -> bool:
    return frame.file.startswith(_HOOKS)


def _read(path: str) -> _File:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode) or status.st_size > _LARGEST_FILE_BYTES:
        return _File()
    lines = Path(path).read_bytes().splitlines()
    # The time of the inode's change, because a copy or a rename can keep an old time of modification.
    changes = [os.stat(path).st_ctime]
    for place in (Path(path), *Path(path).parents):
        is_the_kernels = place.parts[:2] == ("/", "proc") and len(place.parts) <= 4
        if not is_the_kernels and place.is_symlink():  # It may have been pointed at another version.
            changes.append(place.lstat().st_ctime)
    return _File(lines, max(changes))


def _below_our_handler(frames: Sequence[Frame]) -> Sequence[Frame]:
    """The stack as the signal found it: without the crash handler, what it called, and the kernel's trampoline."""
    ours = [
        index for index, frame in enumerate(frames) if frame.native and _HANDLER.search(frame.library or frame.file)
    ]
    if not ours:
        return frames
    rest = frames[ours[-1] + 1 :]
    # Another handler may have been on top of ours. Its trampoline is then the one that counts.
    named = [index for index, frame in enumerate(rest) if frame.function.startswith(_TRAMPOLINES)]
    return rest[named[0] + 1 :] if named else rest[1:] if rest and rest[0].native else rest


def _is_ours(thread: ThreadStack) -> bool:
    # py-spy gives Python's names for threads, and Python has none for this one.
    in_hooks = bool(thread.frames) and all(map(is_in_hooks, thread.frames))
    return thread.name in (THREAD_NAME, STACKS_THREAD_NAME) or in_hooks
