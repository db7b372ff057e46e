"""What a stack tool is, and how a tool's program is run."""

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from flightrec import programs
from flightrec.evidence.records import ProcessId, Stacks
from flightrec.runtime import NEUTRAL_FOLDER, Runtime

_GUARD = Path(programs.__file__).with_name("guard.py")
_LONGEST_PAUSE_S = 4.0  # At 5 s, NCCL's RAS reports the rank as unresponsive.
_GUARD_GRACE_S = 2.0
_ENVIRONMENT = {
    "DEBUGINFOD_URLS": "",  # Nothing leaves the machine.
    "RUST_BACKTRACE": "0",
    "LC_ALL": "C.UTF-8",
    "SHELL": "/bin/sh",  # gdb starts its server through this, and a user's own shell may run their files.
}
_REFUSAL = re.compile("not permitted|permission denied|function not implemented", re.IGNORECASE)
_QUOTED_LINES = 3
_QUOTED_CHARACTERS = 400


class ToolError(Exception):
    """A tool gave nothing. The message becomes a note in the evidence."""

    @classmethod
    def from_output(cls, result: subprocess.CompletedProcess[bytes]) -> "ToolError":
        """Returns an error that quotes the end of the program's standard error."""
        lines = result.stderr.decode(errors="replace").splitlines()
        lines = [line.strip() for line in lines if line.strip()]
        if not lines:
            return cls(f"it gave no stacks (exit status {result.returncode})")
        quote = " / ".join(lines[-_QUOTED_LINES:])
        return cls(quote[-_QUOTED_CHARACTERS:])

    @property
    def is_refusal(self) -> bool:
        """Tells whether the kernel refused. It would refuse any other tracer too."""
        return bool(_REFUSAL.search(str(self)))


@dataclass(frozen=True)
class ToolRunner:
    """Runs the tools' programs.

    Closing the other end of `cancel_fd`, as the agent's death does, calls off those that pause a process.
    """

    cancel_fd: int

    def run(self, command: Sequence[str], deadline_s: float) -> subprocess.CompletedProcess[bytes]:
        """Raises ToolError if the program cannot be started, or is out of time."""
        return self._run(command, deadline_s, grace_s=0.0)

    def run_guarded(self, command: Sequence[str], deadline_s: float, pid: int) -> subprocess.CompletedProcess[bytes]:
        """Runs a tracer under the guard, which limits its pause of `pid` and never leaves that process stopped."""
        guard = [sys.executable, "-I", "-S", str(_GUARD), str(pid), str(deadline_s), str(_LONGEST_PAUSE_S)]
        return self._run([*guard, *command], deadline_s, grace_s=_GUARD_GRACE_S)

    def _run(self, command: Sequence[str], deadline_s: float, grace_s: float) -> subprocess.CompletedProcess[bytes]:
        try:
            return subprocess.run(
                command,
                stdin=self.cancel_fd,
                capture_output=True,
                timeout=deadline_s + grace_s,
                env=os.environ | _ENVIRONMENT,
                cwd=NEUTRAL_FOLDER,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise ToolError(f"no answer in {deadline_s:g} s") from None
        except OSError as error:
            raise ToolError(f"cannot be started: {error.strerror}") from None


@dataclass(frozen=True)
class ToolContext:
    """What a tool may use."""

    runner: ToolRunner
    runtime: Runtime | None = None  # None for a job that was not started under flightrec.
    runs_per_cpu: int = 1


@dataclass(frozen=True)
class Outcome:
    """What one tool gave for one process. With neither stacks nor an error, the tool is passed over in silence."""

    stacks: Sequence[Stacks] = ()
    error: BaseException | None = None


class StackTool(Protocol):
    name: str
    is_native: bool  # It gives native frames. If the kernel refuses it, the next such tool is not tried.

    def take_stacks(self, processes: Sequence[ProcessId], context: ToolContext) -> dict[ProcessId, Outcome]:
        """Returns an outcome for each of the processes, within a deadline of the tool's own."""
