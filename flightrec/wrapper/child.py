"""Starting the job's command so that it finds what it would have found without us."""

import contextlib
import errno
import os
import signal
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NoReturn

import msgspec

from flightrec import hooks
from flightrec.evidence.errors import InputError
from flightrec.hooks import identity, names, node
from flightrec.runtime import Job, Runtime

_BOOT = os.fsencode(Path(hooks.__file__).with_name("boot"))


def original_environment() -> dict[bytes, bytes]:
    """As this process was given it. Python adds LC_CTYPE to its own where the locale is C."""
    environment = dict(os.environb)
    with contextlib.suppress(OSError):
        given = dict(entry.partition(b"=")[::2] for entry in Path("/proc/self/environ").read_bytes().split(b"\0"))
        environment.pop(b"LC_CTYPE", None)
        if b"LC_CTYPE" in given:
            environment[b"LC_CTYPE"] = given[b"LC_CTYPE"]
    return environment


def recorded_environment(runtime: Runtime, job: Job) -> dict[bytes, bytes]:
    environment = original_environment()
    # An empty entry would put the current folder on the job's path.
    environment[b"PYTHONPATH"] = b":".join(filter(None, (_BOOT, environment.get(b"PYTHONPATH"))))
    ours = {
        names.RUNTIME_VARIABLE: str(runtime.path),
        names.HOLD_VARIABLE: repr(job.hold_s),
        names.OUTER_RANK_VARIABLE: identity.outer_rank(os.environ),
        names.NODE_VARIABLE: node.tag(),
        # Launchers pass variables on through shells, and not all of them quote.
        names.JOB_VARIABLE: msgspec.json.encode(job).hex(),
        names.PYTHON_VARIABLE: sys.executable,
        names.PYTHONPATH_VARIABLE: os.environ.get("PYTHONPATH", ""),
    }
    return environment | {name.encode(): os.fsencode(value) for name, value in ours.items()}


def exec_command(command: list[str]) -> NoReturn:
    """Becomes the command, unrecorded."""
    try:
        _exec(command, original_environment())
    except OSError as error:
        raise _cannot_run(command, error.errno or errno.ENOENT) from None


def start(command: list[str], environment: Mapping[bytes, bytes], restore: Callable[[], None]) -> int:
    """Starts the command as a child, which calls `restore` first, and returns its pid."""
    failure, report = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            restore()
            _exec(command, environment)
        except OSError as error:
            os.write(report, bytes([error.errno or errno.ENOENT]))
        finally:
            os._exit(127)
    os.close(report)
    with open(failure, "rb") as pipe:
        if number := pipe.read():
            os.waitpid(pid, 0)
            raise _cannot_run(command, number[0])
    return pid


def default_signals(numbers: Iterable[int]) -> None:
    for number in numbers:
        signal.signal(number, signal.SIG_DFL)


def _exec(command: list[str], environment: Mapping[bytes, bytes]) -> NoReturn:
    default_signals((signal.SIGPIPE, signal.SIGXFSZ))  # Python ignores these for itself.
    if not command[0]:
        raise FileNotFoundError(errno.ENOENT, "")
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    os.execve("/bin/sh", ["sh", "-c", '"$@"', "sh", *command], environment)  # A script with no #! line.


def _cannot_run(command: list[str], number: int) -> InputError:
    name = command[0]
    if number != errno.ENOENT:
        hint = f" For a script, try `python {name}`." if name.endswith(".py") else ""
        return InputError(f"cannot run {name}: {os.strerror(number)}.{hint}")
    if name.endswith(".py") and os.path.isfile(name):
        return InputError(f"command not found: {name}. Try `python {name}`.")
    return InputError(f"command not found: {name}. Check its spelling, and that its environment is on PATH.")
