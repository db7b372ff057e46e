"""Finding the agent at interpreter start, or bringing one up where a scheduler has started us on another node."""

from __future__ import annotations

import os

from . import _names, _node

_LISTENER = 3


def find_folder() -> str:
    """This node's runtime folder. Empty for a process that has outlived its job."""
    origin, node = os.environ.get(_names.RUNTIME_VARIABLE, ""), os.environ.get(_names.NODE_VARIABLE)
    if not origin or node is None or node == _node.tag():
        if not os.path.isdir(origin):
            return ""
        # The folder is made again if it is removed, and another user could be quicker to take its name.
        if os.geteuid() != 0 and os.stat(origin).st_uid != os.geteuid():
            raise PermissionError(f"{origin} is another user's")
        _node.join(origin, _names.TASK)
        return origin
    python = os.environ[_names.PYTHON_VARIABLE]
    if not os.access(python, os.X_OK):
        raise FileNotFoundError(f"flightrec's own Python, {python}, is not here. Put `flightrec run` inside the image")
    folder, listener = _node.enter(_node.token_of(origin), _names.TASK)
    if listener is not None:
        try:
            _start_keeper(python, folder, listener.fileno())
        finally:
            listener.close()
    return folder


def _start_keeper(python: str, folder: str, listener: int) -> None:
    """As an orphan, so that the job's `wait` never sees it. The job has no threads or handlers yet."""
    environment = {k: v for k, v in os.environ.items() if k not in (_names.RUNTIME_VARIABLE, "PYTHONHOME")}
    environment["PYTHONPATH"] = environment.get(_names.PYTHONPATH_VARIABLE, "")
    command = [python, "-m", "flightrec", "keep", "--listener", str(_LISTENER), "--runtime", folder]
    child = os.fork()
    if child == 0:
        try:
            _let_go_of_the_job(listener)
            keeper = os.posix_spawn(python, command, environment, setsid=True)
            with open(os.path.join(folder, _names.KEEPER_PID), "w", opener=_open_privately) as file:
                file.write(str(keeper))
        finally:
            os._exit(0)
    try:  # noqa: SIM105
        os.waitpid(child, 0)
    except ChildProcessError:  # SIGCHLD is ignored.
        pass


def _let_go_of_the_job(listener: int) -> None:
    """Whoever reads this process's output waits until every copy of it is closed."""
    os.dup2(listener, _LISTENER)
    os.set_inheritable(_LISTENER, True)
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(_LISTENER):
        os.dup2(null, descriptor)
        os.set_inheritable(descriptor, True)
    os.closerange(_LISTENER + 1, max(map(int, os.listdir("/proc/self/fd"))) + 1)
    os.chdir("/proc")  # `python -m` imports from the current folder, and this one holds no modules.


def _open_privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
