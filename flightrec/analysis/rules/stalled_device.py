"""Ranks that have issued a collective and do not see it complete, when their peers have seen that."""

from collections import defaultdict
from dataclasses import replace

from flightrec.analysis.finding import Behaviour, Finding
from flightrec.analysis.rules.laggards import laggards
from flightrec.analysis.scene import Scene
from flightrec.analysis.wording import who_waits
from flightrec.evidence.backends import backend_of
from flightrec.evidence.ranges import name_ranks, sentence
from flightrec.evidence.records import Channel, Group
from flightrec.progress import is_fresh

_ONE_SIDED = ("broadcast", "reduce", "scatter", "gather", "send", "recv", "coalesced", "collective")
_STEP = "Check that GPU (`nvidia-smi`, Xid lines in `dmesg`), its links, and the rank's output for a CUDA error."


def stalled_device(scene: Scene) -> Finding | None:
    lags = _lags(scene)
    cpu_side = laggards(scene) if lags else None
    if cpu_side is not None and cpu_side.culprits:  # Then a lag of one call is more likely to follow from those.
        lags = {rank: lag for rank, lag in lags.items() if lag[2] - lag[1] > 1 and rank not in cpu_side.culprits}
    if not lags:
        return None
    doing = "stopped completing collectives that"
    behaviour = Behaviour("stalled-device", f"{doing} its peers completed", f"{doing} their peers completed", _STEP)
    others = who_waits(scene, (wait for wait in scene.all_waits() if wait.rank not in lags))
    who = sentence(name_ranks(lags, behaviour.singular, behaviour.plural))
    evidence = tuple(
        f'Rank {rank} completed #{own} of group "{group.label}", and a peer completed #{best}.'
        for rank, (group, own, best) in sorted(lags.items())
    )
    finding = Finding(behaviour.cause, f"{who}; {others}." if others else f"{who}.", "medium", evidence=evidence)
    finding = replace(finding, culprits=dict.fromkeys(lags, behaviour), next_steps=(_STEP,))
    if cpu_side is None or not cpu_side.culprits:
        return finding
    return replace(
        cpu_side,
        summary=f"{who}. {cpu_side.summary}",
        culprits=finding.culprits | cpu_side.culprits,
        evidence=evidence + cpu_side.evidence,
        next_steps=(_STEP, *cpu_side.next_steps),
    )


def _lags(scene: Scene) -> dict[int, tuple[Group, int, int]]:
    """By rank: the group, its own count of completed calls, and the highest."""
    groups: defaultdict[Group, dict[int, Channel]] = defaultdict(dict)
    for number, rank in scene.ranks.items():
        for channel in rank.channels:
            on_a_device = backend_of(channel.group).may_run_on_device
            if channel.kind == "collective" and on_a_device and is_fresh(channel) and not channel.closed:
                groups[channel.group][number] = channel
    lags: dict[int, tuple[Group, int, int]] = {}
    for group, channels in groups.items():
        best = max(channel.completed or 0 for channel in channels.values())
        behind = {n: c.completed or 0 for n, c in channels.items() if (c.completed or 0) < min(best, c.entered)}
        for number, own in behind.items():
            # A root may finish a broadcast before the others have begun it. A broken link leaves many one short.
            calls = (scene.ranks[number].call(channels[number], seq) for seq in range(own + 1, min(best, own + 64) + 1))
            shared = [call for call in calls if call and call.op not in _ONE_SIDED]
            if shared and (2 * len(behind) < len(channels) or any(call.seq > own + 1 for call in shared)):
                lags[number] = max(lags.get(number, (group, 0, 0)), (group, own, best), key=lambda lag: lag[2] - lag[1])
    return lags
