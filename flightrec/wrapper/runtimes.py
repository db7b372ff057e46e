"""Enters, lists and removes this user's runtime folders on this host."""

import hashlib
import os
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from flightrec.hooks import names, node
from flightrec.runtime import Job, Runtime

# A folder's name is the prefix, the job's token, the node's tag and a generation.
_TOKEN_DIGITS = 12
_TAG_DIGITS = 8
_HEX_DIGIT = "[0-9a-f]"
_FOLDER_GLOB = f"{names.RUNTIME_PREFIX}{_HEX_DIGIT * _TOKEN_DIGITS}-{_HEX_DIGIT * _TAG_DIGITS}-[0-9]*"

_MAX_RENAMES = 1000


class EnteredJob(NamedTuple):
    """A job whose runtime folder this process is a member of."""

    runtime: Runtime
    job: Job  # It has another name if its own was taken.
    listener: socket.socket | None  # The agent's socket, if this process has made the folder.


class LiveJob(NamedTuple):
    runtime: Runtime
    job: Job


def enter_runtime(job: Job, secret: str) -> EnteredJob:
    """Joins the job's runtime folder on this node as a wrapper, and makes that folder if there is none."""
    entered = _enter_under_free_name(job)
    if entered.listener is None:
        return entered
    try:
        entered.runtime.store_job(entered.job, secret)
        # A job with a single wrapper has no other node to elect.
        if not job.shared:
            entered.runtime.mark("elected")
    except OSError:
        entered.runtime.remove()
        raise
    return entered


def live_runtimes() -> Iterator[LiveJob]:
    """Yields each of this user's jobs that is running on this host."""
    for runtime in _runtimes_of_this_user():
        try:
            if runtime.has_ended():
                continue
            job = runtime.job()
        except (OSError, ValueError, msgspec.MsgspecError):
            # The folder may be just being made or removed, or be that of another version of flightrec.
            continue
        yield LiveJob(runtime, job)


def remove_dead_runtimes() -> None:
    """Removes the folders that are left when every process of a job is killed at once."""
    for runtime in _runtimes_of_this_user():
        if runtime.is_deserted() and not runtime.in_use():
            runtime.remove()


def _enter_under_free_name(job: Job) -> EnteredJob:
    """Enters a job's folder. One that is not shared becomes NAME-2, NAME-3 and so on if another job has its name."""
    candidate = job
    renames = 0
    while True:
        try:
            return _enter_folder(candidate)
        except FileExistsError:
            if job.shared or renames == _MAX_RENAMES:
                raise
        renames += 1
        candidate = replace(job, name=f"{job.name}-{renames + 1}")


def _enter_folder(job: Job) -> EnteredJob:
    folder, bare_listener = node.enter(_token(job), names.WRAPPER, alone=not job.shared)
    listener = None
    if bare_listener is not None:
        listener = socket.socket(fileno=bare_listener.detach())
    return EnteredJob(Runtime(Path(folder)), job, listener)


def _runtimes_of_this_user() -> Iterator[Runtime]:
    for parent in node.parents():
        for path in sorted(Path(parent).glob(_FOLDER_GLOB)):
            if node.is_private(str(path)):
                yield Runtime(path)


def _token(job: Job) -> str:
    """Returns a digest that is equal for the wrappers of one job, and differs between jobs and between users."""
    meeting_place = job.collector or job.out
    identity = repr((os.geteuid(), meeting_place, job.name))
    digest = hashlib.sha256(identity.encode()).hexdigest()
    return digest[:_TOKEN_DIGITS]
