"""Reads the lists that a process's hooks write to files of its own in the runtime folder."""

from typing import TypeVar

import msgspec

from flightrec.evidence.records import ProcessId
from flightrec.runtime import Runtime

_T = TypeVar("_T")


def read_list(runtime: Runtime, process: ProcessId, suffix: str, kind: type[list[_T]]) -> list[_T]:
    """Returns an empty list if there is no such file, or it is damaged."""
    path = runtime.path / f"{process.pid}-{process.started}{suffix}"
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (OSError, ValueError, msgspec.MsgspecError):
        return []
