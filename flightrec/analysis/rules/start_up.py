"""Ranks that cannot form a job: one number claimed twice, or no agreement on how many there are."""

from collections import Counter

from flightrec.analysis.finding import Behaviour, Finding
from flightrec.analysis.scene import Scene
from flightrec.evidence.ranges import name_ranks, sentence
from flightrec.evidence.records import Process

_SLOW_START_S = 10.0  # A rank with no RANK is unseen until it has imported torch.


def misconfigured(scene: Scene) -> Finding | None:
    gave_up = {casualty.fault.id for casualty in scene.casualties if casualty.nature != "own"}
    joining = [p for p in scene.capture.processes if p.rank is not None and _is_joining(p, p.id in gave_up)]
    if not joining:
        return None
    absent = set(range(max(process.world_size or 0 for process in joining))) - scene.ranks.keys()
    return _duplicates(scene, absent) or _disagreement(scene) or _never_started(scene, absent, bool(gave_up))


def _is_joining(process: Process, gave_up: bool) -> bool:
    channels = process.ring.channels if process.ring and (gave_up or process.state != "exited") else ()
    return any(channel.group.is_start_up and (channel.completed or 0) < channel.entered for channel in channels)


def _duplicates(scene: Scene, absent: set[int]) -> Finding | None:
    if not scene.duplicates:
        return None
    claimants = [p.id for p in scene.capture.processes if p.rank in scene.duplicates and p.state != "exited"]
    pids = " and ".join(f"pid {process.pid} on {process.host}" for process in claimants[:4])
    unclaimed = f", and nobody claims {name_ranks(absent)}" if absent else ""
    step = "Give every process its own rank: check --node-rank, and that LOCAL_RANK is not used for RANK."
    doing = "claimed by more than one process"
    culprits = {number: Behaviour("duplicate-rank", f"is {doing}", f"are {doing}", step) for number in scene.duplicates}
    summary = sentence(
        f"{name_ranks(scene.duplicates, 'is', 'are')} claimed by {pids}{unclaimed}, so the job cannot start."
    )
    return Finding("duplicate-rank", summary, "high", culprits=culprits, next_steps=(step,))


def _disagreement(scene: Scene) -> Finding | None:
    sizes = {number: rank.process.world_size for number, rank in scene.ranks.items() if rank.process.ring}
    (usual, votes), *others = Counter(sizes.values()).most_common()
    if not others:
        return None
    odd = [number for number, size in sizes.items() if size != usual]
    step, doing = "Pass the same world size on every rank.", f"passed a world size of {sizes[odd[0]]}"
    culprits = {number: Behaviour("wrong-world-size", doing, doing, step) for number in odd if 2 * votes > len(sizes)}
    summary = sentence(f"{name_ranks(odd)} {doing} to init_process_group, where the others passed {usual}.")
    return Finding("wrong-world-size", summary, "high", culprits=culprits, next_steps=(step,))


def _never_started(scene: Scene, absent: set[int], gave_up: bool) -> Finding | None:
    if not absent or any(wait.absent for wait in scene.all_waits()):
        return None
    if scene.capture.trigger == "timeout" and scene.capture.stalled_s < _SLOW_START_S and not gave_up:
        return Finding("none", "The job is still starting.", "low", kind="healthy")
    summary = (
        f"{name_ranks(scene.ranks, 'waits', 'wait')} in init_process_group for a world size of {scene.size},"
        f" but no process that flightrec sees is {name_ranks(absent)}."
    )
    step = "Make the world size equal the number of processes, and see that other nodes have started, under flightrec."
    return Finding("wrong-world-size", sentence(summary), "medium", next_steps=(step,))
