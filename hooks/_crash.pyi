from collections.abc import Callable
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])

def configure(socket: bytes, hold_s: float, /) -> None:
    """Once, on the main thread."""

def arm(passes_on: bool, /) -> None:
    """Puts our handlers on top. `passes_on`: those that they cover print, raise again and return."""

def rearm_in_c() -> object:
    """A capsule with a `void (*)(void)` that does `arm(False)`, and needs no GIL."""

def stand_aside(value: bool, /) -> None:
    """True takes our handlers off and keeps them off. False puts them back."""

def note_sigterm() -> None:
    """Right after Python has installed a handler for SIGTERM. The agent then hears when that runs."""

def borrow_dump(folder: bytes, register: Callable[[int, int], None], /) -> None:
    """Once, with `faulthandler.register`. From then on a held process can give the agent its own stacks."""

def serve_stacks(always: bool, /) -> None:
    """Starts the thread that gives them at any time: always, or if the process is not dumpable."""

def hold(message: bytes, /) -> None:
    """Sends the agent a message, and waits with the GIL held until it hangs up."""

def with_headroom(function: _Function, /) -> _Function:
    """The same function, which near Python's recursion limit gets room above that limit."""

def measure_headroom_with(descend: Callable[[], object], /) -> None:
    """Once. `descend` raises RecursionError if there is too little room."""

def set_ptracer(pid: int, /) -> None: ...
def set_exiting(value: bool, /) -> None: ...
def probe() -> bool: ...
def serve_nccl(hazards: list[None], /) -> None: ...
def outwait_nccl_dump() -> None: ...
