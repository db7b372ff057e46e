"""Every thread of all a node's ranks in one run. Stacks are copied first, and unwound and named afterwards.

pystack gives the Python frames, with no pause. By itself it would read each rank's symbols while that rank waits.
"""

import importlib.util
import platform
import subprocess
import sys
from collections.abc import Collection

import msgspec

from flightrec.agent.stacks.tool import ToolError, complaint
from flightrec.evidence.records import Stacks, ThreadStack
from flightrec.runtime import NEUTRAL_FOLDER

NAME = "snapshot+pystack"
MEMORY_BYTES = 192 << 20

_DEADLINE_S = 8


def knows_this_processor() -> bool:
    return platform.machine() == "x86_64"


def is_possible() -> bool:
    return knows_this_processor() and importlib.util.find_spec("pystack") is not None


def take(pids: Collection[int]) -> dict[int, Stacks | ToolError]:
    command = [sys.executable, "-m", "flightrec.programs.snapshot_main", str(_DEADLINE_S + 1), *map(str, pids)]
    try:
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_DEADLINE_S, cwd=NEUTRAL_FOLDER, check=False
        )
    except (subprocess.TimeoutExpired, OSError) as error:
        return dict.fromkeys(pids, ToolError(getattr(error, "strerror", None) or f"no answer in {_DEADLINE_S} s"))
    try:
        found = msgspec.json.decode(result.stdout, type=dict[int, tuple[ThreadStack, ...] | str])
    except (ValueError, msgspec.MsgspecError):
        return dict.fromkeys(pids, ToolError(complaint(result)))
    return {
        pid: ToolError(own) if isinstance(own, str) else Stacks(NAME, own, native=True) for pid, own in found.items()
    }
