"""A helper is a process of the job that is no rank. Its crash counts only if a rank fails or hangs because of it."""

import re
import signal

from msgspec.structs import replace

from flightrec.analysis.rank import Rank
from flightrec.evidence.records import Capture, Fault, Process

_AT_ONCE_S = 3.0
_SOON_S = 30.0
# How the standard library and torch tell a parent that it has lost a process.
_LOST_A_PROCESS = re.compile(r"BrokenProcessPool|TerminatedWorkerError|ProcessExitedException|WorkerLostError")
_LOST_A_CONNECTION = re.compile(r"EOFError|BrokenPipe|Connection\w*Error|RemoteDisconnected|URLError")
_WAITS_FOR_A_WORKER = re.compile(r"/multiprocessing/|/concurrent/futures/|/torch/utils/data/dataloader\.py$")
_IDLES_IN = re.compile(r"/multiprocessing/|/selectors\.py$|/threading\.py$")
_PROCESS = "/multiprocessing/process.py"
_POOL = "/multiprocessing/pool.py"


def with_fatal_helper_crashes(capture: Capture) -> Capture:
    """The capture, in which each helper's crash that a rank then failed of is a fault like any other."""
    if not any(fault.helper for fault in capture.faults):
        return capture
    processes = {process.id: process for process in capture.processes}
    failures = [fault for fault in capture.faults if not fault.minor]
    faults = []
    for fault in capture.faults:
        was_fatal = fault.helper and any(_follows_from(fault, each, processes.get(each.id)) for each in failures)
        faults.append(replace(fault, minor=False, helper=False) if was_fatal else fault)
    return replace(capture, faults=tuple(faults))


def waits_for_dead_helper(rank: Rank, crash: Fault, helper: Process | None) -> bool:
    """A subprocess's death closes its pipes, and ends every wait for it. A multiprocessing worker's does not."""
    if crash.rank != rank.number or helper is None or rank.working:
        return False
    its_files = {frame.file for look in helper.stacks for thread in look.threads for frame in thread.frames}
    if not any(file.endswith(_PROCESS) for file in its_files):
        return False
    calling = rank.frames[: rank.frames.index(rank.own_frames[0])] if rank.own_frames else ()
    # Joining a dead process returns at once, and a worker that is at its task may be the one that is waited for.
    if any(frame.function == "join" and frame.file.endswith(_PROCESS) for frame in calling):
        return False
    if any(_is_at_a_task(child) for child in rank.children if child.id != crash.id):
        return False
    # A pool replaces its worker and forgets that one's task, which may be asked for many steps later.
    if any(file.endswith(_POOL) for file in its_files):
        return any(frame.file.endswith(_POOL) for frame in calling)
    has_gone_on = rank.process.calls_made > crash.calls_made
    return not has_gone_on and any(_WAITS_FOR_A_WORKER.search(frame.file) for frame in calling)


def _is_at_a_task(child: Process) -> bool:
    """A worker that has none waits inside multiprocessing itself."""
    if child.state == "exited" or not child.stacks:
        return False
    for thread in child.stacks[-1].threads:
        files = [frame.file for frame in thread.frames if not frame.native]
        is_the_worker = any(file.endswith(_PROCESS) for file in files)
        if is_the_worker and not _IDLES_IN.search(files[0]):
            return True
    return False


def _follows_from(crash: Fault, failure: Fault, process: Process | None) -> bool:
    after_s = failure.at_s - crash.at_s
    if after_s < 0 or crash.rank not in (None, failure.rank):
        return False
    names = " ".join(raised.name for raised in failure.exceptions)
    if crash.rank is None:  # Such as a server beside the ranks.
        return after_s < _SOON_S and bool(_LOST_A_CONNECTION.search(names))
    if _LOST_A_PROCESS.search(names) or any(_names_the_crash(each.message, crash) for each in failure.exceptions):
        return True
    has_gone_on = process is not None and process.calls_made > crash.calls_made
    if _LOST_A_CONNECTION.search(names):
        return not has_gone_on or after_s < _AT_ONCE_S
    return not has_gone_on and after_s < _AT_ONCE_S and not failure.signal


def _names_the_crash(message: str, crash: Fault) -> bool:
    """By the pid, the signal, or the status that `subprocess` and `multiprocessing` give for it."""
    signs = [rf"pids?\W{{1,3}}(?:s\) )?(?:\d+, )*{crash.id.pid}\b|[Pp]rocess {crash.id.pid}\b"]
    if crash.signal in signal.Signals.__members__:
        signs += [crash.signal, rf"(?:code|status)\W{{1,3}}-{signal.Signals[crash.signal].value}\b"]
    return bool(re.search("|".join(signs), message))
