"""Where flightrec's own processes start, and how a daemon leaves."""

from flightrec.runtime.folder import Daemon, Runtime

# flightrec's own processes start here. `python -m` and `-c` import from the current folder, and nobody can put a file
# in this one. The root folder will not do, because many images keep the job's files there.
NEUTRAL_FOLDER = "/proc"


def leave_runtime(runtime: Runtime, daemon: Daemon) -> None:
    """Records that a daemon has left, and removes the runtime folder if nobody else is there to do it."""
    runtime.unregister(daemon)
    # Removing the folder is the last wrapper's task. If no wrapper is left, it is the last daemon's.
    if not runtime.is_deserted():
        return
    if runtime.daemon("agent") is None and runtime.daemon("collector") is None:
        runtime.remove()
