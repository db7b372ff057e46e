"""Phrases that several rules use."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from flightrec.analysis.scene import Scene
from flightrec.evidence.ranges import name_ranks
from flightrec.progress import Wait

_MOST_CLAUSES = 3


def op_of(scene: Scene, wait: Wait) -> str:
    call = scene.call(wait)
    return call.op if call else wait.channel.kind


def call_name(scene: Scene, wait: Wait) -> str:
    """`all_reduce #7`, with its group unless that is the default one."""
    label = wait.channel.group.label
    if wait.channel.group.backend == "setup":
        return "init_process_group" if wait.channel.group.is_start_up else f'new_group, making group "{label}"'
    return f"{op_of(scene, wait)} #{wait.seq}" + ("" if label == "default" else f' of group "{label}"')


def who_waits(scene: Scene, waits: Iterable[Wait], culprits: Collection[int] = ()) -> str:
    """`ranks 1-3 wait in all_reduce #7`."""
    by_call: defaultdict[str, set[int]] = defaultdict(set)
    waits = list(waits)
    for wait in [wait for wait in waits if wait.absent or wait.unseen] or waits:  # The rest are queued behind those.
        by_call[call_name(scene, wait)].add(wait.rank)
    cut = culprits if len(by_call) > _MOST_CLAUSES else ()
    near = {call_name(scene, wait) for wait in waits if not wait.absent.isdisjoint(cut)}
    largest_first = sorted(by_call.items(), key=lambda item: (item[0] not in near, -len(item[1])))
    return clauses([f"{name_ranks(ranks, 'waits', 'wait')} in {call}" for call, ranks in largest_first])


def clauses(parts: list[str]) -> str:
    more = len(parts) - _MOST_CLAUSES
    return "; ".join(parts[:_MOST_CLAUSES]) + (f"; and {more} more" if more > 0 else "")
