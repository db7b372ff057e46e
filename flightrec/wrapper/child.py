"""Starts the job's command so that it finds what it would have found without flightrec."""

import errno
import os
import signal
from collections.abc import Callable, Mapping
from typing import NoReturn

from flightrec.evidence.errors import InputError
from flightrec.wrapper.environment import original_environment

# Python ignores these for itself, and a program inherits the signals that are ignored.
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)

_CANNOT_RUN_STATUS = 127


def exec_command(command: list[str]) -> NoReturn:
    """Replaces this process with the command, which is not recorded. Raises InputError if it cannot be run."""
    try:
        _exec(command, original_environment())
    except OSError as error:
        raise _cannot_run(command[0], error.errno or errno.ENOENT) from None


def start_command(command: list[str], environment: Mapping[bytes, bytes], before_exec: Callable[[], None]) -> int:
    """Starts the command as a child, and returns its pid. Raises InputError if it cannot be run."""
    # A successful exec closes this pipe. After a failed one, the child writes the error's number to it.
    read_end, write_end = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            before_exec()
            _exec(command, environment)
        except OSError as error:
            os.write(write_end, bytes([error.errno or errno.ENOENT]))
        finally:
            os._exit(_CANNOT_RUN_STATUS)

    os.close(write_end)
    with open(read_end, "rb") as pipe:
        failure = pipe.read()
    if failure:
        os.waitpid(pid, 0)
        raise _cannot_run(command[0], error_number=ord(failure))
    return pid


def _exec(command: list[str], environment: Mapping[bytes, bytes]) -> NoReturn:
    for number in _IGNORED_BY_PYTHON:
        signal.signal(number, signal.SIG_DFL)
    program = command[0]
    if not program:
        raise FileNotFoundError(errno.ENOENT, "")
    try:
        os.execvpe(program, command, environment)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    # The program is a script with no #! line, which only a shell will run.
    os.execve("/bin/sh", ["sh", "-c", '"$@"', "sh", *command], environment)


def _cannot_run(program: str, error_number: int) -> InputError:
    is_python_script = program.endswith(".py")
    if error_number != errno.ENOENT:
        message = f"cannot run {program}: {os.strerror(error_number)}."
        if is_python_script:
            message += f" For a script, try `python {program}`."
        return InputError(message)
    if is_python_script and os.path.isfile(program):
        return InputError(f"command not found: {program}. Try `python {program}`.")
    return InputError(f"command not found: {program}. Check its spelling, and that its environment is on PATH.")
