"""Marks a process's place among its launcher's children, where its environment did not give one at its start.

Such a rank is otherwise unknown until it calls `init_process_group`, which is too late if it hangs before that.
"""

from __future__ import annotations

import os

from . import _messages, _names
from ._patch import around

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_MOST_DIGITS = 8


def install() -> None:
    """Follows the environment, in which a launcher that forks gives each child its number."""
    around(os, "putenv", _around_putenv)


def mark(place: int) -> None:
    """Writes the number to a file of this process's, in place of any earlier one."""
    try:
        descriptor = os.open(_messages.own_file(_names.PLACE), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        try:
            os.write(descriptor, b"%d" % place)
        finally:
            os.close(descriptor)
    except OSError as error:
        from . import _failure

        _failure.reraise_if_the_jobs(error)


def _around_putenv(putenv: Callable[[], None], *args: Any) -> None:
    putenv()
    # `os.environ` passes both as bytes.
    name, value = args
    if type(name) is not bytes or type(value) is not bytes:
        return
    if name == b"RANK" and value.isdigit() and len(value) <= _MOST_DIGITS:
        mark(int(value))
