"""gdb: the slowest tool, and the one that knows the most. It reads a snapshot, and never attaches."""

import os
import re
import shlex
import shutil
import sys

from flightrec.agent.processes.procfs import has_another_root
from flightrec.agent.stacks import snapshot
from flightrec.agent.stacks.tool import ToolError
from flightrec.evidence.records import Frame, ThreadStack

_SETTINGS = (
    "auto-load off",  # A job's libraries may come with scripts.
    "debuginfod enabled off",
    "may-call-functions off",
    "print frame-arguments presence",  # Arguments can hold secrets.
    "print thread-events off",
    "backtrace limit 400",
    "remotetimeout 20",
    "width 0",
)

_THREAD = re.compile(r'Thread [\d.]+ \(Thread \d+\.(?P<tid>\d+)(?: "(?P<name>.*)")?\):')
_FRAME = re.compile(
    r"#\d+ +(?:0x[0-9a-f]+ in )?(?P<function>.+?)(?: \((?:\.\.\.)?\))?"
    r"(?: at (?P<file>\S.*):(?P<line>\d+)| from (?:/proc/\d+/(?:root|cwd))?(?P<library>/.*))?"
)


class Gdb:
    name = "gdb"
    native = True
    pauses = False
    deadline_s = 20.0
    memory_bytes = 1 << 30

    def command(self, pid: int) -> list[str]:
        program = shutil.which("gdb")
        if program is None:
            raise ToolError("not on PATH")
        if not snapshot.knows_this_processor():
            raise ToolError("skipped: it reads a snapshot, and those are for x86-64")
        try:
            executable = os.readlink(f"/proc/{pid}/exe")
        except OSError as error:
            raise ToolError(error.strerror) from None
        root = f"/proc/{pid}/root" if has_another_root(pid) else ""
        # By its own name where that still exists, because gdb looks for its debugging symbols by that.
        executable = root + executable if os.path.exists(root + executable) else f"/proc/{pid}/exe"
        server = shlex.join([sys.executable, "-m", "flightrec.programs.gdb_server_main", str(pid)])
        steps = (f"target remote | exec {server}", "thread apply all -ascending backtrace", "disconnect")

        command = [program, "-nx", "-batch"]
        for setting in (*_SETTINGS, f"sysroot {root or '/'}", f"solib-search-path /proc/{pid}/cwd"):
            command += ["-iex", f"set {setting}"]
        for step in steps:
            command += ["-ex", step]
        return [*command, executable]

    def parse(self, output: str) -> tuple[ThreadStack, ...]:
        threads: list[tuple[re.Match[str], list[Frame]]] = []
        for line in output.splitlines():
            if header := _THREAD.fullmatch(line):
                threads.append((header, []))
            elif threads and (match := _FRAME.fullmatch(line)):
                place = match["file"] or "", int(match["line"] or 0)
                threads[-1][1].append(Frame(match["function"], *place, native=True, library=match["library"] or ""))
        return tuple(ThreadStack(int(h["tid"]), h["name"] or "", frames=tuple(frames)) for h, frames in threads)
