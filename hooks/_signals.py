"""Keeping the crash handler on top of those that others install, or doing without it."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` itself is slow to import.
import faulthandler
import os
import sys

from . import _messages, _names
from ._patch import around

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any


def _load() -> Any:
    if "t" in sys.abiflags:  # A free-threaded Python would load an abi3 module, and crash.
        return None
    try:
        from . import _crash
    except ImportError:
        return None
    return _crash


native = _load()  # The compiled module, or None.
_dump: int | None = None


def install() -> None:
    if native is None:
        if not faulthandler.is_enabled():  # If it is, it is the job's, and so is its output.
            _fall_back()
            os.register_at_fork(after_in_child=_fall_back_again)
            around(faulthandler, "enable", _hand_over)
        return
    native.configure(os.fsencode(os.path.join(_messages.folder, _names.AGENT_SOCKET)), _messages.hold_s)
    native.arm(faulthandler.is_enabled())
    native.borrow_dump(os.fsencode(_messages.folder), faulthandler.register)
    around(faulthandler, "enable", _cover)
    around(_signal, "signal", _follow_handler)


def rearm() -> None:
    """Five system calls. A library can install a handler at any time, and nothing announces it."""
    if native is not None:
        native.arm(False)


def rearm_in_c() -> object:
    """The same, as a capsule."""
    return None if native is None else native.rearm_in_c()


def hold(message: bytes) -> None:
    """Tells the agent of a fault, and waits for the capture, unless there is no compiled handler to do that safely."""
    if native is None:
        _messages.send(message)
    else:
        native.hold(message)


def serve_stacks() -> None:
    """For an agent that may not trace. It takes a thread, so it is only for processes that are worth one."""
    if native is not None:
        native.serve_stacks(True)


def serve_nccl(hazards: list[None]) -> None:
    if native is not None:
        native.serve_nccl(hazards)


# No Python function, or Dynamo would find a frame of ours to compile.
outwait_nccl_dump: Callable[[], object] = int if native is None else native.outwait_nccl_dump


def main_thread_has_run() -> bool:
    """Any Python at all, since the last time that this was asked. Never, without the compiled handler."""
    return native is not None and bool(native.probe())


def standing_aside(call: Callable[[], Any], *_: Any) -> Any:
    """Open MPI installs its handler, in MPI_Init, only where it finds none."""
    if native is None:
        return call()
    native.stand_aside(True)
    try:
        return call()
    finally:
        native.stand_aside(False)


def follow_mpi4py(mpi: ModuleType) -> None:
    serve_stacks()
    for name in ("Init", "Init_thread"):
        around(mpi, name, standing_aside)


def set_exiting(value: bool) -> None:
    if native is not None:
        native.set_exiting(value)


def follow_data_loader(signal_handling: ModuleType) -> None:
    """A worker takes SIGSEGV, SIGBUS and SIGFPE, and passes them to nobody."""
    if native is not None:
        around(signal_handling, "_set_worker_signal_handlers", _become_worker)


def follow_ctypes(ctypes: ModuleType, communicates: Callable[[], None]) -> None:
    """Looking up a function is the last moment before a library's code runs that Python sees."""

    def look_up(call: Callable[[], Any], *args: Any) -> Any:
        rearm()
        function = call()
        if str(args[-1]).startswith(("MPI_", "ncclComm")):
            communicates()
        if args[-1] == "prctl" and native is not None:
            function.errcheck = after_prctl
        return function

    def after_prctl(_result: Any, _function: Any, arguments: tuple[Any, ...]) -> Any:
        native.serve_stacks(False)  # The job may just have forbidden tracing.
        return arguments  # Which tells ctypes to go on as ever.

    around(ctypes.CDLL, "__getitem__", look_up)


def _cover(install_theirs: Callable[[], Any], *_: Any) -> Any:
    rearm()
    result = install_theirs()
    native.arm(True)
    return result


def _follow_handler(install_theirs: Callable[[], Any], *args: Any) -> Any:
    """A SIGTERM that reaches only the ranks is known to nobody else."""
    earlier = install_theirs()
    if args[0] == _signal.SIGTERM and callable(args[1]):
        native.note_sigterm()
    return earlier


def _become_worker(install_theirs: Callable[[], Any], *_: Any) -> Any:
    serve_stacks()
    return _cover(install_theirs)


def _fall_back() -> None:
    global _dump  # noqa: PLW0603
    _dump = os.open(_messages.own_file(_names.FAULTHANDLER_DUMP), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    os.write(_dump, b"%d\n" % os.getppid())
    getattr(faulthandler.enable, "__wrapped__", faulthandler.enable)(_dump, all_threads=True)


def _fall_back_again() -> None:
    if _dump is not None:
        try:  # noqa: SIM105
            _fall_back()
        except OSError:
            pass


def _hand_over(enable: Callable[[], Any], *_: Any) -> Any:
    global _dump  # noqa: PLW0603
    _dump = None
    return enable()
