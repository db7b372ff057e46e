"""Reads the communicators that NCCL's RAS reports, and ties their members to the job's ranks."""

from dataclasses import dataclass

from flightrec.analysis.view.job import JobView
from flightrec.evidence.records import Communicator, Member


@dataclass(frozen=True)
class Membership:
    """One process in one communicator."""

    communicator: Communicator
    member: Member


def memberships(job: JobView) -> list[Membership]:
    """Returns every member that RAS lists."""
    found = []
    for communicator in job.capture.communicators:
        found += [Membership(communicator, member) for member in communicator.members]
    return found


def launch_counts(communicator: Communicator) -> set[int]:
    """Returns the distinct numbers of collectives that its members have launched."""
    counts = [communicator.rest, *(member.count for member in communicator.members)]
    return {count for count in counts if count is not None}


def members_behind(job: JobView) -> list[Membership]:
    """Returns those that are behind most of one communicator, and ahead in no other, where they would be waiting."""
    uneven = [communicator for communicator in job.capture.communicators if len(launch_counts(communicator)) > 1]

    # Those that are behind in one may be among the unlisted members that are ahead in another.
    if len(uneven) > 1 and any(map(_has_unlisted_members_ahead, uneven)):
        return []

    ahead = set()
    for communicator in uneven:
        least = min(launch_counts(communicator))
        for member in communicator.members:
            if member.count is not None and member.count > least:
                ahead.add((member.host, member.pid))

    behind = []
    for communicator in uneven:
        for member in _minority_behind(communicator):
            if (member.host, member.pid) not in ahead:
                behind.append(Membership(communicator, member))
    return behind


def job_rank_of(job: JobView, membership: Membership) -> int | None:
    """Returns the member's rank in the job, if that can be told."""
    number = _rank_by_pid(job, membership.member.pid)
    if number is not None:
        return number
    return _rank_by_whole_communicators(job, membership)


def _rank_by_pid(job: JobView, pid: int) -> int | None:
    """RAS and the agent may name a host differently, so a pid serves only if it is unique on both sides."""
    ranks = [number for number, rank in job.ranks.items() if rank.process.id.pid == pid]
    hosts = [host for host, listed_pid in _listed_processes(job) if listed_pid == pid]
    if len(ranks) == 1 and len(hosts) == 1:
        return ranks[0]
    return None


def _rank_by_whole_communicators(job: JobView, membership: Membership) -> int | None:
    """A communicator has its own numbers. They are the job's only in one that every process is in."""
    job_size = max(job.size, len(_listed_processes(job)))
    for communicator in job.capture.communicators:
        job_size = max(job_size, communicator.size, communicator.of_all)

    of_this_process = [membership]
    for each in memberships(job):
        if _is_same_process(each.member, membership.member):
            of_this_process.append(each)

    numbers = {each.member.rank for each in of_this_process if each.communicator.size == job_size}
    if len(numbers) != 1:
        return None
    return numbers.pop()


def _listed_processes(job: JobView) -> set[tuple[str, int]]:
    """Returns the host and the pid of each member whose pid RAS gives."""
    members = [each.member for each in memberships(job)]
    return {(member.host, member.pid) for member in members if member.pid}


def _is_same_process(one: Member, other: Member) -> bool:
    return one.pid != 0 and one.pid == other.pid and one.host == other.host


def _has_unlisted_members_ahead(communicator: Communicator) -> bool:
    return communicator.rest is not None and communicator.rest > min(launch_counts(communicator))


def _minority_behind(communicator: Communicator) -> list[Member]:
    least = min(launch_counts(communicator))
    last = [member for member in communicator.members if member.count == least]
    if communicator.rest == least or 2 * len(last) > communicator.size:
        return []
    return last
