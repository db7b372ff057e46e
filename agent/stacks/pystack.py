"""pystack: every thread, Python's or not, with its native and Python frames merged. It stops them all to read them."""

import importlib.util
import sys

import msgspec

from flightrec.agent.stacks.command_tool import CommandTool
from flightrec.agent.stacks.tool import ToolError
from flightrec.evidence.records import ThreadStack


class PyStack(CommandTool):
    name = "pystack"
    is_native = True
    pauses = True
    deadline_s = 6.0
    memory_bytes = 256 << 20

    def command(self, pid: int) -> list[str]:
        if importlib.util.find_spec("pystack") is None:
            raise ToolError("not installed (pip install pystack)")
        return [sys.executable, "-m", "flightrec.programs.pystack_main", str(pid)]

    def parse(self, output: str) -> tuple[ThreadStack, ...]:
        return msgspec.json.decode(output, type=tuple[ThreadStack, ...])
