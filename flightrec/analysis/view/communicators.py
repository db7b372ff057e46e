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
        for member in communicator.members:
            found.append(Membership(communicator, member))
    return found


def launch_counts(communicator: Communicator) -> set[int]:
    """Returns the distinct numbers of collectives that its members have launched."""
    counts = [member.count for member in communicator.members]
    counts.append(communicator.rest)
    return {count for count in counts if count is not None}


def members_behind(job: JobView) -> list[Membership]:
    """Returns those that are behind most of one communicator, and ahead in no other, where they would be waiting."""
    uneven = list(filter(_is_uneven, job.capture.communicators))

    # Those that are behind in one may be among the unlisted members that are ahead in another.
    are_unlisted_ahead = any(map(_has_unlisted_members_ahead, uneven))
    if are_unlisted_ahead and len(uneven) > 1:
        return []

    ahead = _processes_ahead(uneven)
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
    is_unique = len(ranks) == 1 and len(hosts) == 1
    if is_unique:
        return ranks[0]
    return None


def _rank_by_whole_communicators(job: JobView, membership: Membership) -> int | None:
    """A communicator has its own numbers. They are the job's only in one that every process is in."""
    of_this_process = [membership]
    for each in memberships(job):
        if _is_same_process(each.member, membership.member):
            of_this_process.append(each)

    job_size = _count_processes(job)
    numbers = {each.member.rank for each in of_this_process if each.communicator.size == job_size}
    if len(numbers) != 1:
        return None
    return numbers.pop()


def _count_processes(job: JobView) -> int:
    """Returns the most processes that anything shows the job to have."""
    counts = [job.size, len(_listed_processes(job))]
    for communicator in job.capture.communicators:
        counts.append(communicator.size)
        counts.append(communicator.of_all)
    return max(counts)


def _listed_processes(job: JobView) -> set[tuple[str, int]]:
    """Returns the host and the pid of each member whose pid RAS gives."""
    members = [each.member for each in memberships(job)]
    return {(member.host, member.pid) for member in members if member.pid}


def _is_same_process(one: Member, other: Member) -> bool:
    is_pid_known = one.pid != 0
    if not is_pid_known:
        return False
    return one.pid == other.pid and one.host == other.host


def _is_uneven(communicator: Communicator) -> bool:
    return len(launch_counts(communicator)) > 1


def _processes_ahead(communicators: list[Communicator]) -> set[tuple[str, int]]:
    """Returns the host and the pid of each listed member that has launched more than some other member."""
    ahead = set()
    for communicator in communicators:
        least = min(launch_counts(communicator))
        for member in communicator.members:
            if member.count is not None and member.count > least:
                ahead.add((member.host, member.pid))
    return ahead


def _has_unlisted_members_ahead(communicator: Communicator) -> bool:
    if communicator.rest is None:
        return False
    return communicator.rest > min(launch_counts(communicator))


def _minority_behind(communicator: Communicator) -> list[Member]:
    least = min(launch_counts(communicator))
    are_unlisted_behind = communicator.rest == least
    if are_unlisted_behind:
        return []

    last = [member for member in communicator.members if member.count == least]
    are_a_majority = 2 * len(last) > communicator.size
    if are_a_majority:
        return []
    return last
