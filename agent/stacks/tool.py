"""What a stack tool is, and how one is run."""

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import msgspec

from flightrec import programs
from flightrec.evidence.records import Stacks, ThreadStack
from flightrec.runtime import NEUTRAL_FOLDER

_GUARD = Path(programs.__file__).with_name("guard.py")
_LONGEST_PAUSE_S = 4.0  # At 5 s, NCCL's RAS reports the rank as unresponsive.
_GUARD_GRACE_S = 2.0
_ENVIRONMENT = {
    "DEBUGINFOD_URLS": "",  # Nothing leaves the machine.
    "RUST_BACKTRACE": "0",
    "LC_ALL": "C.UTF-8",
    "SHELL": "/bin/sh",  # gdb starts its server through this, and a user's own shell may run their files.
}
_FORBIDDEN = re.compile("not permitted|permission denied|function not implemented", re.IGNORECASE)


class ToolError(Exception):
    """A tool gave nothing. The message becomes a note in the evidence."""

    @property
    def forbidden(self) -> bool:
        """Whether the kernel refused. It would refuse any other tracer too."""
        return bool(_FORBIDDEN.search(str(self)))


class Tool(Protocol):
    name: str
    native: bool  # It gives native frames.
    pauses: bool  # It attaches with ptrace, and stops every thread.
    deadline_s: float
    memory_bytes: int  # Roughly its peak, on a process with libtorch loaded.

    def command(self, pid: int) -> Sequence[str]:
        """Raises ToolError if the tool is missing."""

    def parse(self, output: str) -> tuple[ThreadStack, ...]: ...


@dataclass(frozen=True)
class Runner:
    """Runs tools. Closing the other end of `cancel_fd`, as the agent's death does, calls off those that pause."""

    cancel_fd: int

    def run(self, tool: Tool, pid: int) -> Stacks:
        command, deadline_s = list(tool.command(pid)), tool.deadline_s
        if tool.pauses:
            limits = [str(pid), str(deadline_s), str(_LONGEST_PAUSE_S)]
            command = [sys.executable, "-I", "-S", str(_GUARD), *limits, *command]
            deadline_s += _GUARD_GRACE_S
        environment = os.environ | _ENVIRONMENT
        try:
            result = subprocess.run(
                command,
                stdin=self.cancel_fd,
                capture_output=True,
                timeout=deadline_s,
                env=environment,
                cwd=NEUTRAL_FOLDER,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise ToolError(f"no answer in {tool.deadline_s:g} s") from None
        except OSError as error:
            raise ToolError(f"cannot be started: {error.strerror}") from None
        try:
            threads = tool.parse(result.stdout.decode(errors="replace"))
        except (ValueError, msgspec.MsgspecError):
            threads = ()
        if not threads:
            raise ToolError(complaint(result))
        return Stacks(tool.name, threads, native=tool.native)


def complaint(result: "subprocess.CompletedProcess[bytes]") -> str:
    lines = [line.strip() for line in result.stderr.decode(errors="replace").splitlines() if line.strip()]
    return " / ".join(lines[-3:])[-400:] or f"it gave no stacks (exit status {result.returncode})"
