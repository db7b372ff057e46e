"""Captures that nodes took apart from each other, as one."""

from msgspec.structs import replace

from flightrec.evidence.records import Capture, Process


def is_partial(capture: Capture) -> bool:
    ranks = _ranks(capture)
    return not ranks or len({rank.rank for rank in ranks}) < max(rank.world_size or 0 for rank in ranks)


def complements(one: Capture, other: Capture) -> bool:
    """Whether they show different ranks of what can be one job."""
    ours, theirs = _ranks(one), _ranks(other)
    if not ours or not theirs:  # Ranks with no numbers have only their hosts to go by.
        hosts = [{process.id.host for process in capture.processes} for capture in (one, other)]
        return not ours and not theirs and all(hosts) and not hosts[0] & hosts[1]
    # A node that is left over has a copy of the ranks that had ended on the collector's.
    shared = {rank.id for rank in ours} & {rank.id for rank in theirs if rank.state == "exited"}
    theirs = [rank for rank in theirs if rank.id not in shared]
    recorded = [rank for rank in (*ours, *theirs) if rank.ring]
    alike = len({rank.world_size for rank in (*ours, *theirs)}) == 1 and len({r.id.attempt for r in recorded}) <= 1
    return bool(theirs) and alike and not {rank.rank for rank in ours} & {rank.rank for rank in theirs}


def merged(one: Capture, other: Capture) -> Capture:
    processes = {process.id: process for process in (*other.processes, *one.processes)}
    hosts, faults = {process.host for process in processes}, tuple(dict.fromkeys((*one.faults, *other.faults)))
    return Capture(
        trigger="fault" if "fault" in (one.trigger, other.trigger) else one.trigger,
        time=one.time,
        stalled_s=min(one.stalled_s, other.stalled_s),
        processes=_of_one_attempt(tuple(processes.values())),
        notes=tuple(dict.fromkeys((*one.notes, *other.notes))),
        faults=faults,
        communicators=one.communicators or other.communicators,
        devices=one.devices + other.devices,
        stop_signal=one.stop_signal or other.stop_signal,
        missing=tuple({node.host: node for node in (*one.missing, *other.missing) if node.host not in hosts}.values()),
    )


def _of_one_attempt(processes: tuple[Process, ...]) -> tuple[Process, ...]:
    """Seen from outside, each node has torchrun's own count of restarts, and those differ."""
    if any(process.ring for process in processes):
        return processes
    latest = max(process.id.attempt for process in processes)
    return tuple(
        replace(p, id=replace(p.id, attempt=latest), child_of=p.child_of and replace(p.child_of, attempt=latest))
        for p in processes
    )


def _ranks(capture: Capture) -> list[Process]:
    ranks = [process for process in capture.processes if process.rank is not None]
    attempt = max((rank.id.attempt for rank in ranks), default=0)
    return [rank for rank in ranks if rank.id.attempt == attempt]
