"""Which rank is consistently the last to arrive, and the time that costs."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from flightrec.analysis.scene import Scene
from flightrec.evidence.verdict import Straggler

_FEWEST_CALLS = 10
_CALLS_IN_ALL = 1 << 19
_LATE_S = 0.002  # Less than this is the scheduler's noise.
_SHARE_OF_LATE_CALLS = 0.7
_SHARE_OF_TIME = 0.1


def stragglers(scene: Scene) -> Iterator[Straggler]:
    """Every node gives its ages as of one moment on the job's clock, so ranks compare across nodes."""
    ages: defaultdict[object, defaultdict[int, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
    latest = -max(3 * _FEWEST_CALLS, _CALLS_IN_ALL // max(len(scene.ranks), 1))
    for rank in (rank for rank in scene.ranks.values() if not rank.halted):
        channels = rank.channels
        for call, age_s in zip(rank.calls[latest:], rank.ages_s[latest:], strict=False):
            channel = channels[call.channel]
            if channel.kind == "collective" and channel.group.backend != "setup":
                ages[channel.group][call.seq][rank.number] = age_s
    found = {}
    for by_seq in ages.values():
        members = max(map(len, by_seq.values()))
        whole = [
            sorted(arrivals.items(), key=lambda a: a[1]) for arrivals in by_seq.values() if len(arrivals) == members
        ]
        if members > 1 and (straggler := _last_to_arrive(whole)):
            found[straggler.rank] = straggler
    yield from sorted(found.values(), key=lambda straggler: -straggler.share)


def _last_to_arrive(calls: list[list[tuple[int, float]]]) -> Straggler | None:
    """Each call's arrivals are the latest first. Only the lead over the next to last is that rank's doing."""
    delays = [(arrivals[0][0], arrivals[1][1] - arrivals[0][1]) for arrivals in calls]
    late = [(rank, delay) for rank, delay in delays if delay >= _LATE_S]
    if len(late) < _FEWEST_CALLS:
        return None
    rank, times = Counter(rank for rank, _ in late).most_common(1)[0]
    lost_s = sum(delay for number, delay in late if number == rank)
    span_s = max(arrivals[-1][1] for arrivals in calls) - min(arrivals[0][1] for arrivals in calls)
    if times < _SHARE_OF_LATE_CALLS * len(late) or lost_s < _SHARE_OF_TIME * span_s:
        return None
    return Straggler(rank, times, round(lost_s, 3), round(lost_s / span_s, 2))
