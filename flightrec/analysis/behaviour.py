"""Why a rank is not where the others wait for it. The first rule that fits speaks."""

import re
from collections.abc import Callable
from dataclasses import replace

from flightrec.analysis.finding import Behaviour
from flightrec.analysis.rank import Rank
from flightrec.evidence.frames import folded, place

_WRITES = ("write", "writev", "pwrite", "sendto", "sendmsg", "fsync")
_TAKES_A_LOCK = re.compile(r"\.acquire\(|^with\b.*(?:lock|mutex|semaphore)", re.IGNORECASE)
_POLLS_A_LOCK = re.compile(r"/(?:filelock|fasteners|portalocker)/|/file_baton\.py$")
_IN_A_LOADER = "/torch/utils/data/dataloader.py"
_FETCHING = ("/torch/utils/data/_utils/fetch.py", "/torch/utils/data/_utils/collate.py")


def behaviour_of(rank: Rank) -> Behaviour:
    return next(filter(None, (rule(rank) for rule in _RULES)), None) or _blocked(rank)


def has_own_reason(rank: Rank) -> bool:
    """Whether something other than its peers is certain to be holding it."""
    if rank.gave_up:
        return False
    if rank.halted or rank.mutex_cycle:
        return True
    named = (_holds_gil, _on_socket, _on_file_lock, _on_file, _on_worker, _on_unseen_worker)
    return not rank.in_c10d and not rank.may_wait_on_device and any(rule(rank) for rule in named)


def _is(cause: str, doing: str, step: str, evidence: str = "") -> Behaviour:
    return Behaviour(cause, f"is {doing}", f"are {doing}", step, evidence)


def _exited(rank: Rank) -> Behaviour | None:
    if rank.process.state != "exited" and not (rank.process.ring and rank.process.ring.exiting and not rank.frames):
        return None
    step = "Every rank must issue the same collectives: even out the shards, or agree on when to stop."
    return Behaviour("exited", "has exited", "have exited", step, "it reported no error")


def _stopped(rank: Rank) -> Behaviour | None:
    if rank.process.state != "stopped":
        return None
    resume = f"`kill -CONT {rank.process.id.pid}` on {rank.process.id.host}"
    step = f"Resume it with {resume}, then find what stopped it: a signal, a debugger or a read from the terminal."
    return _is("stopped-process", "stopped (SIGSTOP or a debugger)", step)


def _deadlocked(rank: Rank) -> Behaviour | None:
    if not (cycle := rank.mutex_cycle):
        return None
    links = [f"thread {a}{rank.where_is(a)} waits for a mutex that thread {b} holds" for a, b in cycle.items()]
    step = "Take those mutexes in one order on every thread. The report has every thread's stack."
    return _is("mutex-deadlock", "deadlocked on its own mutexes", step, ", and ".join(links))


def _holds_gil(rank: Rank) -> Behaviour | None:
    if rank.gil_holder is None or rank.process.ring is None:
        return None
    names = [folded(frame.function) for frame in rank.native_frames if not frame.function.startswith("??")]
    step = f"The call{rank.where} runs native code that keeps the GIL. Bound its work, or move it to another process."
    evidence = f"thread {rank.gil_holder} has kept the GIL for {rank.process.ring.gil_age_s:.0f} s"
    return _is("holding-gil", "holding the GIL", step, evidence + (f", in {names[0]}" if names else ""))


def _on_worker(rank: Rank) -> Behaviour | None:
    if not all(any(frame.file.endswith(_IN_A_LOADER) for frame in sample) for sample in rank.samples or [()]):
        return None
    workers = [Rank(rank.number, child) for child in rank.children]
    fetching = [worker for worker in workers if any(frame.file.endswith(_FETCHING) for frame in worker.frames)]
    worker = min(fetching, key=lambda worker: worker.working, default=None)
    if worker is None:
        return None
    inner, which = behaviour_of(worker), f"its DataLoader worker (pid {worker.process.id.pid})"
    cause = inner.cause if inner.cause == "busy" else "blocked-on-loader"
    evidence = f"it waits{rank.where} for that worker" + (f", and {inner.evidence}" if inner.evidence else "")
    return replace(_is(cause, f"waiting for {which}, which {inner.singular}", inner.next_step, evidence), at=worker)


def _on_unseen_worker(rank: Rank) -> Behaviour | None:
    """In a dump that somebody took of the rank alone."""
    calls = [frame.function for frame in rank.frames if frame.file.endswith(_IN_A_LOADER)]
    if rank.children or rank.process.threads or "_try_get_data" not in calls:
        return None
    step = "Take its workers' stacks too: `flightrec collect --pid PID`, or `py-spy dump` on each child."
    return _is("blocked-on-loader", "waiting for its DataLoader", step, "it is in _try_get_data")


def _on_child(rank: Rank) -> Behaviour | None:
    awaited = rank.awaited_children
    if not awaited or rank.stack_changes or rank.moves_data:
        return None
    child = min(reversed(awaited), key=lambda child: not child.working)  # Else the furthest, which the rest wait for.
    thread, pid = child.thread, child.process.id.pid
    doing = f"waiting for its {'busy ' * child.working}child process {child.process.name} (pid {pid})"
    if child.working:
        step = f"If that process is meant to take this long, raise --timeout. If not, look at pid {pid}."
        return _is("busy", doing, step, "that one uses the CPU or moves data")
    if thread and thread.syscall in _WRITES and rank.process.id.pid in thread.waits_for:
        step = f"Read the child's output while you wait{rank.where}, with `communicate()`, or send it to a file."
        return _is("blocked-on-child", doing, step, "that one has filled a pipe that the rank holds")
    inner = behaviour_of(child)
    step = f"Find what pid {pid} on {child.process.id.host} waits for, and give the call{rank.where} a timeout."
    call = f" in {thread.syscall}()" if thread and thread.syscall and inner.cause == "blocked" else ""
    evidence = f"that one {inner.singular}{call}{child.where}"
    return _is("blocked-on-child", doing, inner.next_step if child.site else step, evidence)


def _on_socket(rank: Rank) -> Behaviour | None:
    thread = rank.thread
    if thread is None or not thread.peer or rank.stack_changes or rank.in_store:
        return None
    verb = (
        "connecting to"
        if thread.syscall == "connect"
        else "writing to"
        if thread.syscall in _WRITES
        else "reading from"
    )
    step = f"Check the server at {thread.peer}, and give the request{rank.where} a timeout."
    evidence = f"thread {thread.tid} is in {thread.syscall}() on a socket to {thread.peer}"
    return _is("blocked-on-socket", f"blocked {verb} {thread.peer}", step, evidence)


def _on_file_lock(rank: Rank) -> Behaviour | None:
    thread = rank.thread
    if thread is None or thread.syscall not in ("flock", "fcntl") or rank.stack_changes:
        return None
    held = f", which pid {thread.lock_pid} holds" if thread.lock_pid else ""
    step = f"See why pid {thread.lock_pid} keeps the lock." if thread.lock_pid else "Find the lock's holder: `lslocks`."
    return _is(
        "blocked-on-lock", f"waiting for the lock on {thread.file}{held}", f"{step} Never hold one across a collective."
    )


def _on_file(rank: Rank) -> Behaviour | None:
    thread = rank.thread
    if thread is None or rank.stack_changes or rank.moves_data:
        return None
    if thread.state == "disk-wait":
        on = f" on {thread.file}" if thread.file else ""
        step = f"Check that disk or mount on {rank.process.id.host} (`dmesg`, `nfsstat`). No signal can end this wait."
        return _is(
            "uninterruptible-io",
            f"in uninterruptible I/O{on}",
            step,
            f"the kernel has it in {thread.wait_channel or 'I/O'}",
        )
    if not thread.file.startswith(("/", "pipe:")):
        return None
    verb = "opening" if thread.syscall == "openat" else "writing to" if thread.syscall in _WRITES else "reading from"
    step = f"Find what should be at the other end of {thread.file}: a writer, a reader, or somebody at a terminal."
    return _is(
        "blocked-on-file", f"blocked {verb} {thread.file}", step, f"thread {thread.tid} is in {thread.syscall}()"
    )


def _polls_lock(rank: Rank) -> Behaviour | None:
    """Polling looks like work."""
    if not all(any(_POLLS_A_LOCK.search(frame.file) for frame in sample) for sample in rank.samples or [()]):
        return None
    step = f"Find the holder of the lock file taken{rank.where} (`lslocks`), or remove one that a dead job left."
    return _is("blocked-on-lock", "polling for a lock file", step)


def _working(rank: Rank) -> Behaviour | None:
    if not rank.working:
        return None
    step = f"If the work{rank.where} is meant to take this long, raise --timeout. If not, look for an endless loop."
    doing = "it is reading or writing" if rank.moves_data else "it is using the CPU"
    return _is("busy", "still working", step, "its stack changes between samples" if rank.stack_changes else doing)


def _on_thread_lock(rank: Rank) -> Behaviour | None:
    thread = rank.thread
    if thread is None or thread.syscall != "futex" or not rank.frames:
        return None
    if not thread.mutex_holder and not (rank.site and _TAKES_A_LOCK.search(rank.own_frames[0].source)):
        return None
    holder = thread.mutex_holder
    evidence = f"thread {holder}{rank.where_is(holder)} holds that mutex" if holder else "Python's locks name no holder"
    step = f"Find the thread that holds the lock taken{rank.where}; the report has them all. It may be this one."
    return _is("blocked-on-lock", "waiting for a lock", step, evidence)


def _blocked(rank: Rank) -> Behaviour:
    if not rank.frames:
        step = f"No stack could be taken. Try `py-spy dump --pid {rank.process.id.pid}` on {rank.process.id.host}."
        return _is("blocked", "blocked", step)
    call = f"; it is in {rank.thread.syscall}()" if rank.thread and rank.thread.syscall else ""
    where = f"at {place(rank.site)}" if rank.site else "that it is in"
    step = f"Find what the call {where} waits for, and give it a timeout."
    return _is(
        "blocked",
        "blocked",
        step,
        f"its stack did not change in {len(rank.samples)} samples{call}" * (len(rank.samples) > 1),
    )


_RULES: tuple[Callable[[Rank], Behaviour | None], ...] = (
    _exited,
    _stopped,
    _deadlocked,
    _holds_gil,
    _on_worker,
    _on_unseen_worker,
    _on_child,
    _on_socket,
    _on_file_lock,
    _on_file,
    _polls_lock,
    _working,
    _on_thread_lock,
)
