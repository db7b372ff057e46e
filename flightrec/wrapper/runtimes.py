"""This user's runtime folders on this host: entering a job's, finding the live ones, and removing the dead."""

import hashlib
import itertools
import os
import socket
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from flightrec.hooks import names, node
from flightrec.runtime import Job, Runtime


def enter(job: Job, secret: str) -> tuple[Runtime, Job, socket.socket | None]:
    """The listener is there if this wrapper is the first. A job that is not shared gets a name that is free."""
    for number in itertools.count(1):
        named = job if number == 1 else replace(job, name=f"{job.name}-{number}")
        try:
            folder, listener = node.enter(_token(named), names.WRAPPER, alone=not job.shared)
            break
        except FileExistsError:
            if job.shared or number > 1000:
                raise
    runtime = Runtime(Path(folder))
    if listener is None:
        return runtime, named, None
    try:
        runtime.describe(named, secret)
        if not job.shared:
            runtime.mark("elected")
    except OSError:
        runtime.remove()
        raise
    return runtime, named, socket.socket(fileno=listener.detach())


def live() -> Iterator[tuple[Runtime, Job]]:
    for runtime in _of_this_user():
        try:
            if not runtime.ended():
                yield runtime, runtime.job()
        except (OSError, ValueError, msgspec.MsgspecError):
            continue


def remove_dead() -> None:
    """What is left when every process of an earlier job was killed at once."""
    for runtime in _of_this_user():
        if runtime.is_deserted() and not runtime.in_use():
            runtime.remove()


def _of_this_user() -> Iterator[Runtime]:
    for parent in node.parents():
        paths = sorted(Path(parent).glob(f"{names.RUNTIME_PREFIX}{'[0-9a-f]' * 12}-{'[0-9a-f]' * 8}-[0-9]*"))
        yield from (Runtime(path) for path in paths if node.is_private(str(path)))


def _token(job: Job) -> str:
    meeting_place = job.collector or job.out
    return hashlib.sha256(repr((os.geteuid(), meeting_place, job.name)).encode()).hexdigest()[:12]
