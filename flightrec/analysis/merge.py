"""Joins captures that nodes took apart from each other."""

from msgspec.structs import replace

from flightrec.evidence.records import Capture, Process


def is_partial(capture: Capture) -> bool:
    """Returns whether the capture may lack some of its job's ranks."""
    ranks = _latest_ranks(capture)
    if not ranks:
        return True
    world_size = max(process.world_size or 0 for process in ranks)
    return len(_numbers(ranks)) < world_size


def complements(one: Capture, other: Capture) -> bool:
    """Returns whether the two show different ranks of what can be one job."""
    ours = _latest_ranks(one)
    theirs = _latest_ranks(other)
    if not ours and not theirs:
        # Ranks with no numbers have only their hosts to go by.
        return _are_of_different_hosts(one, other)

    # A node that is left over has a copy of the ranks that had ended on the collector's.
    our_ids = {process.id for process in ours}
    theirs = [process for process in theirs if process.state != "exited" or process.id not in our_ids]
    if not ours or not theirs:
        return False

    everyone = ours + theirs
    world_sizes = {process.world_size for process in everyone}
    attempts = {process.id.attempt for process in everyone if process.ring}
    can_be_one_job = len(world_sizes) == 1 and len(attempts) <= 1
    return can_be_one_job and _numbers(ours).isdisjoint(_numbers(theirs))


def merged(one: Capture, other: Capture) -> Capture:
    """Returns one capture with all that the two have. Where both have a process, the first one's stands."""
    processes = {process.id: process for process in other.processes + one.processes}
    hosts = {process_id.host for process_id in processes}
    still_missing = {node.host: node for node in one.missing + other.missing if node.host not in hosts}
    return Capture(
        trigger="fault" if other.trigger == "fault" else one.trigger,
        time=one.time,
        stalled_s=min(one.stalled_s, other.stalled_s),
        processes=_as_one_attempt(tuple(processes.values())),
        notes=tuple(dict.fromkeys(one.notes + other.notes)),
        faults=tuple(dict.fromkeys(one.faults + other.faults)),
        communicators=one.communicators or other.communicators,
        devices=one.devices + other.devices,
        stop_signal=one.stop_signal or other.stop_signal,
        missing=tuple(still_missing.values()),
    )


def _are_of_different_hosts(one: Capture, other: Capture) -> bool:
    our_hosts = {process.id.host for process in one.processes}
    their_hosts = {process.id.host for process in other.processes}
    return bool(our_hosts) and bool(their_hosts) and our_hosts.isdisjoint(their_hosts)


def _as_one_attempt(processes: tuple[Process, ...]) -> tuple[Process, ...]:
    """Gives unrecorded processes one attempt. Seen from outside, each node has torchrun's own count of restarts."""
    if any(process.ring for process in processes):
        return processes
    latest = max(process.id.attempt for process in processes)
    return tuple(_with_attempt(process, latest) for process in processes)


def _with_attempt(process: Process, attempt: int) -> Process:
    parent = process.child_of
    if parent is not None:
        parent = replace(parent, attempt=attempt)
    return replace(process, id=replace(process.id, attempt=attempt), child_of=parent)


def _latest_ranks(capture: Capture) -> list[Process]:
    ranks = [process for process in capture.processes if process.rank is not None]
    latest = max((process.id.attempt for process in ranks), default=0)
    return [process for process in ranks if process.id.attempt == latest]


def _numbers(ranks: list[Process]) -> set[int | None]:
    return {process.rank for process in ranks}
