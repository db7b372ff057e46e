"""Finds the ranks that are consistently the last to arrive, and the time that this costs.

Every node gives its ages as of one moment on the job's clock, so ranks compare across nodes.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass

from flightrec.analysis.view.job import JobView
from flightrec.evidence.backends import backend_of
from flightrec.evidence.records import Group
from flightrec.evidence.verdict import Straggler

# A delay that is shorter than this is the scheduler's noise.
_LATE_S = 0.002
_FEWEST_LATE_CALLS = 10
_SHARE_OF_LATE_CALLS = 0.7
_SHARE_OF_TIME = 0.1

# These bound the work in a large job.
_CALLS_OF_ALL_RANKS = 1 << 19
_FEWEST_CALLS_OF_EACH_RANK = 30

# How long ago each rank entered one collective.
_Ages = dict[int, float]


@dataclass(frozen=True)
class _Arrivals:
    """How the members arrived at one collective."""

    last_rank: int
    # How long after the next to last it came. Only this much of the wait is its doing.
    delay_s: float
    first_age_s: float
    last_age_s: float


def find_stragglers(job: JobView) -> list[Straggler]:
    """Returns the stragglers, the costliest first."""
    stragglers = {}
    for by_seq in _ages_by_group(job).values():
        members = max(len(ages) for ages in by_seq.values())
        if members == 1:
            continue
        whole_calls = [_arrivals(ages) for ages in by_seq.values() if len(ages) == members]
        straggler = _find_straggler(whole_calls)
        if straggler is not None:
            stragglers[straggler.rank] = straggler
    return sorted(stragglers.values(), key=lambda straggler: -straggler.share)


def _ages_by_group(job: JobView) -> dict[Group, defaultdict[int, _Ages]]:
    """Returns the ages of each group's recent collectives, by their numbers."""
    count = max(_FEWEST_CALLS_OF_EACH_RANK, _CALLS_OF_ALL_RANKS // max(len(job.ranks), 1))
    by_group: defaultdict[Group, defaultdict[int, _Ages]] = defaultdict(lambda: defaultdict(dict))
    for number, rank in job.ranks.items():
        if rank.is_halted:
            continue
        groups = {}
        for index, channel in enumerate(rank.channels):
            if channel.kind == "collective" and not backend_of(channel.group).is_setup:
                groups[index] = channel.group

        for call, age_s in zip(rank.calls[-count:], rank.ages_s[-count:], strict=False):
            if call.channel in groups:
                by_group[groups[call.channel]][call.seq][number] = age_s
    return by_group


def _arrivals(ages: _Ages) -> _Arrivals:
    last, next_to_last, *_ = sorted(ages, key=ages.__getitem__)
    return _Arrivals(
        last_rank=last,
        delay_s=ages[next_to_last] - ages[last],
        first_age_s=max(ages.values()),
        last_age_s=ages[last],
    )


def _find_straggler(calls: list[_Arrivals]) -> Straggler | None:
    late_calls = [call for call in calls if call.delay_s >= _LATE_S]
    if len(late_calls) < _FEWEST_LATE_CALLS:
        return None

    [(rank, times_last)] = Counter(call.last_rank for call in late_calls).most_common(1)
    if times_last < _SHARE_OF_LATE_CALLS * len(late_calls):
        return None

    lost_s = sum(call.delay_s for call in late_calls if call.last_rank == rank)
    span_s = max(call.first_age_s for call in calls) - min(call.last_age_s for call in calls)
    if lost_s < _SHARE_OF_TIME * span_s:
        return None
    return Straggler(rank, times_last, lost_s=round(lost_s, 3), share=round(lost_s / span_s, 2))
