"""Interpreter start-up: arm the crash handler, and wait, at almost no cost, for the job to import torch."""

from __future__ import annotations

import os
import sys

from . import _arrival, _ending, _identity, _launcher, _messages, _ptracer, _signals, _start
from ._patch import around

TYPE_CHECKING = False  # Importing `typing` would cost every process of the job milliseconds.
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    Hook = Callable[[ModuleType], None]

_MPI = "mpi4py.MPI"  # Importing it calls MPI_Init.
_UNTAPPED = ("cupyx.distributed", "horovod.common.basics", "nccl", "paddle.distributed", "tensorflow")

first_pid = os.getpid()  # A forked child has another.


def install() -> None:
    _messages.folder = _arrival.find_folder()
    if not _messages.folder:
        return
    _start.install()
    _ptracer.install()
    _signals.install()
    _ending.install()
    _launcher.install()
    _introduce()
    hooks: dict[str, Hook] = {
        **dict.fromkeys(_UNTAPPED, _join_as_launched),
        "ctypes": lambda ctypes: _signals.follow_ctypes(ctypes, lambda: _run(_join_as_launched, ctypes)),
        "jax._src.distributed": lambda module: _libraries().follow_jax(module),
        "torchft.manager": lambda module: _libraries().follow_torchft(module),
        _MPI: _follow_mpi4py,
        "multiprocessing.process": _ending.follow_multiprocessing,
        "threading": _ending.follow_threading,
        "torch.distributed.elastic.agent.server.local_elastic_agent": _launcher.follow_torchrun,
        "torch.utils.data._utils.signal_handling": _signals.follow_data_loader,
        "torch": _attach_tap,
    }
    for name in [name for name in hooks if name in sys.modules]:
        _run(hooks.pop(name), sys.modules[name])
    sys.meta_path.insert(0, _ImportWatcher(hooks))


def _introduce() -> None:
    """A rank may die before it makes a group, and then only this says which rank it was."""
    if (claim := _identity.claim(os.environ, sys.orig_argv)) is not None:
        place = dict(zip(("rank", "world_size", "presumed"), claim, strict=True), attempt=_identity.attempt(os.environ))
        _messages.send(_messages.numbers("hello", started=_messages.started(), parent=os.getppid(), **place))


def _attach_tap(torch: ModuleType) -> None:
    from . import _tap

    if _identity.claim(os.environ, sys.orig_argv):
        _signals.serve_stacks()
    try:
        _tap.attach(torch)
    except Exception as error:  # A version of torch that lacks what the tap needs.
        from . import _failure

        _failure.reraise_if_the_jobs(error)
        _failure.warn(error, f"the tap cannot attach to torch {torch.__version__}, so there are only stacks")
        _libraries().follow_untapped_torch(torch)


def _libraries() -> Any:
    from . import _libraries  # Most processes never need it.

    return _libraries


def _join_as_launched(_: ModuleType) -> None:
    _libraries().join_as_launched()


def _follow_mpi4py(mpi: ModuleType) -> None:
    _signals.follow_mpi4py(mpi)
    _join_as_launched(mpi)


def _run(hook: Hook, module: ModuleType) -> None:
    try:
        hook(module)
    except Exception as error:
        from . import _failure

        _failure.reraise_if_the_jobs(error)
        _failure.warn(error)


class _ImportWatcher:
    """Lets the other finders find a module, and runs its hook once it has loaded."""

    def __init__(self, hooks: dict[str, Hook]) -> None:
        self._hooks = hooks
        self._searching: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        _signals.rearm()  # The import before this one may have loaded a library with a handler.
        if name not in self._hooks or name in self._searching:
            return None
        self._searching.add(name)  # Another finder may delegate, as this one does.
        try:
            finders = (finder for finder in list(sys.meta_path) if hasattr(finder, "find_spec"))
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._searching.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module") and hasattr(spec.loader, "__dict__"):
            for step in ("create_module", "exec_module") if name == _MPI else ():
                around(spec.loader, step, _signals.standing_aside)
            self._follow(spec.loader)
        return spec

    def _follow(self, loader: Any) -> None:
        if isinstance(loader, type):
            return
        load = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            load(module)
            if (hook := self._hooks.pop(module.__name__, None)) is not None:
                vars(loader).pop("exec_module", None)
                _run(hook, module)

        loader.exec_module = exec_module
