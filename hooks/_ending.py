"""The end of a Python program or thread: an uncaught exception, or the work done.

`sys.excepthook` is left alone, since jobs replace it and some libraries mind if it is taken. The
interpreter keeps the exception in `sys.last_value`, and it is read as the program starts to leave.
"""

from __future__ import annotations

import atexit
import os
import sys

from . import _signals
from ._patch import around

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

listeners: list[Callable[[], None]] = []  # Called when the program has ended one way or the other.
_ended: list[None] = []


def install() -> None:
    atexit.register(_leaving)
    atexit.register(_main_ended)
    os.register_at_fork(after_in_child=_forked)


def follow_threading(threading: ModuleType) -> None:
    def shut_down(call: Callable[[], None]) -> None:
        """This runs before threads are joined and before atexit's functions, either of which may block for ever."""
        _main_ended()
        call()
        _leaving()  # Only now: a job may do all its work in a thread that outlives the main one.

    def make_excepthook(call: Callable[[], Callable[[Any], None]]) -> Callable[[Any], None]:
        """Each thread gets its own, which calls whatever `threading.excepthook` is by then."""
        invoke = call()

        def note_and_invoke(thread: Any) -> None:
            _thread_died(thread)
            invoke(thread)

        return note_and_invoke

    around(threading, "_shutdown", shut_down)
    if hasattr(threading, "_make_invoke_excepthook"):
        around(threading, "_make_invoke_excepthook", make_excepthook)


def follow_multiprocessing(process: ModuleType) -> None:
    """Its children, and so `mp.spawn`'s ranks, catch their own exceptions."""

    def bootstrap(call: Callable[[], Any], child: Any, *_: Any) -> Any:
        run, own = child.run, "run" in vars(child)
        spawned = getattr(getattr(child, "_target", None), "__module__", "") == "torch.multiprocessing.spawn"

        def run_and_report() -> None:
            # Put back at once: the job may pickle its Process object.
            vars(child).update(run=run) if own else vars(child).pop("run")
            try:
                run()
            except SystemExit as leaving:
                handled = leaving.__context__ if leaving.code else None
                _end(handled, spawned=spawned, printed=_is_passed_on_by_spawn(leaving), by_hook=spawned)
                raise
            except BaseException as error:
                _end(error, spawned=spawned, by_hook=False)
                raise
            _end(None)

        vars(child)["run"] = run_and_report
        return call()

    around(process.BaseProcess, "_bootstrap", bootstrap)


def _is_passed_on_by_spawn(leaving: SystemExit) -> bool:
    """`mp.spawn` catches a rank's exception for the parent to print, and exits. Any other exit has handled it."""
    entry = leaving.__traceback__
    while entry is not None and entry.tb_next is not None:
        entry = entry.tb_next
    return entry is not None and entry.tb_frame.f_globals.get("__name__") == "torch.multiprocessing.spawn"


def _main_ended() -> None:
    error, traceback = getattr(sys, "last_value", None), getattr(sys, "last_traceback", None)
    # Test runners and consoles put exceptions there that they have caught.
    uncaught = (traceback is None or traceback.tb_frame.f_back is None) and not hasattr(sys, "ps1")
    _end(error if uncaught else None)


def _end(error: BaseException | None, *, spawned: bool = False, printed: bool = True, by_hook: bool = True) -> None:
    """`by_hook`: the printing is up to `sys.excepthook`. `mp.spawn`'s parent is taken to have the same as its ranks."""
    if _ended:
        return
    _ended.append(None)
    try:
        _signals.rearm()
        if isinstance(error, Exception):
            from . import _exceptions

            _signals.hold(_exceptions.uncaught(error, spawned=spawned, printed=printed, by_hook=by_hook))
    except (Exception, KeyboardInterrupt):  # The program is leaving, and must leave as it was going to.
        pass


def _thread_died(thread: Any) -> None:
    try:
        if isinstance(error := sys.exc_info()[1], Exception):
            from . import _exceptions

            _exceptions.write_death(str(thread.name), error)
    except Exception:  # The job's own hook must still run.
        pass


def _leaving() -> None:
    _signals.set_exiting(True)
    for listener in listeners:
        listener()


def _forked() -> None:
    _ended.clear()
    listeners.clear()
    _signals.set_exiting(False)
