"""The verdicts that name no culprit, each with what would tell."""

from flightrec.analysis.behaviour import behaviour_of
from flightrec.analysis.finding import Finding
from flightrec.analysis.rank import Rank
from flightrec.analysis.rules.crash import stopped
from flightrec.analysis.scene import Scene
from flightrec.analysis.wording import who_waits
from flightrec.evidence.ranges import name_ranks, sentence
from flightrec.progress import absent_from, unseen_by

_GET_RECORDED = "Keep flightrec's entry on PYTHONPATH, and start Python without -I, -E or -S."
_JOIN_NODES = "Run every node under flightrec, with one --job and a shared --out, or with --collector."


def progressing(scene: Scene) -> Finding | None:
    if scene.capture.stalled_s > 0 or scene.capture.trigger == "fault" or scene.capture.file_context:
        return None
    if scene.capture.trigger == "stop":
        return stopped(scene, scene.capture.stop_signal)
    summary = f"The job is progressing: {name_ranks(scene.ranks)} issued or completed calls while being sampled."
    return Finding("none", summary, "high", kind="healthy")


def nothing_recorded(scene: Scene) -> Finding | None:
    untapped = any(rank.process.still_s is not None for rank in scene.ranks.values())
    if scene.capture.trigger == "stop" and untapped and (scene.size > 1 or not scene.capture.stalled_s):
        return stopped(scene, scene.capture.stop_signal)
    if scene.capture.file_context is not None:
        return None
    launching = any("/torch/multiprocessing/spawn.py" in f.file for rank in scene.ranks.values() for f in rank.frames)
    if any(rank.process.ring or rank.gave_up for rank in scene.ranks.values()) or (scene.size == 1 and not launching):
        return None
    steps = (
        "If the job is still starting, collect again once it has called init_process_group.",
        _GET_RECORDED,
        "If the ranks start in a container, install flightrec in its image and put `flightrec run` inside it.",
    )
    summary = "Cannot tell: no process has recorded a torch.distributed group."
    return Finding("unknown", summary, "low", kind="unknown", next_steps=steps)


def duplicate_ranks(scene: Scene) -> Finding | None:
    if not scene.duplicates:
        return None
    summary = f"Cannot tell: more than one process claims {name_ranks(scene.duplicates)}, so they cannot be aligned."
    step = "Give each launch a `flightrec run` of its own, and check that every process has its own RANK."
    return Finding("unknown", summary, "low", kind="unknown", next_steps=(step,))


def suspended(scene: Scene) -> Finding | None:
    if len(scene.ranks) < 2 or any(rank.process.state != "stopped" for rank in scene.ranks.values()):
        return None
    summary = "Every rank is stopped, so none is blamed: the job has been suspended."
    return Finding("stopped-process", summary, "high", next_steps=("Resume it: `fg`, or `scontrol resume`.",))


def nobody_waits(scene: Scene) -> Finding | None:
    if scene.waits:
        return None
    if gave_up := [rank.number for rank in scene.ranks.values() if rank.gave_up]:
        summary = sentence(
            f"{name_ranks(gave_up)} gave up waiting, and no rank is known to be behind, so none is blamed."
        )
        step = "Compare the ranks' stacks, and check the network. At start-up, see that every rank was started."
        return Finding("stuck-in-collective", summary, "low", next_steps=(step,))
    if scene.capture.file_context is not None:  # The errors are of processes whose ranks it does not give.
        summary = "Processes gave up waiting, and the log does not say for whom."
        return Finding("stuck-in-collective", summary, "low", next_steps=("Run it again under `flightrec run`.",))
    living = [rank for rank in scene.ranks.values() if rank.process.state != "exited"]
    if working := [r.number for r in living if r.working or any(Rank(r.number, c).working for c in r.children)]:
        summary = f"No rank waits for another, and {name_ranks(working, 'is', 'are')} computing."
        return Finding("none", summary, "medium", kind="healthy")
    if not living:
        return Finding("unknown", "Cannot tell: every rank has exited.", "low", kind="unknown")
    leaving = [rank.number for rank in living if rank.is_tearing_down]
    # Alone, deadlocked, or keeping the others from leaving: then no collective is needed to blame a rank.
    stuck = [r for r in living if scene.size == 1 or r.mutex_cycle or (leaving and not r.has_left and not r.in_c10d)]
    if stuck:
        culprits = {rank.number: behaviour_of(rank) for rank in stuck}
        first = culprits[stuck[0].number]
        summary = f"Rank {stuck[0].number} {first.singular}{(first.at or stuck[0]).where}"
        summary += (
            f"; {name_ranks(leaving, 'waits', 'wait')} in destroy_process_group." if leaving and scene.size > 1 else "."
        )
        evidence = (sentence(first.evidence) + ".",) if first.evidence else ()
        return Finding(
            first.cause, summary, "medium", culprits=culprits, evidence=evidence, next_steps=(first.next_step,)
        )
    if leaving:
        summary = sentence(f"{name_ranks(leaving, 'is', 'are')} stuck in destroy_process_group, and no rank is behind.")
        step = "Wait for every asynchronous call first, and destroy groups in one order on every rank."
        return Finding("stuck-in-teardown", summary, "medium", next_steps=(step,))
    summary = "Nothing moves, yet no rank waits in a collective, so none is blamed."
    step = "Compare the ranks' stacks. If they are all in one place, look at what they share: a server or a disk."
    return Finding("no-progress", summary, "low", next_steps=(step,))


def undecided(scene: Scene) -> Finding:
    waits = list(scene.all_waits())
    who = sentence(who_waits(scene, waits))
    unseen = unseen_by(waits)
    awaited = absent_from(waits) - scene.waits.keys()
    if awaited:
        inside = name_ranks(awaited, "is itself", "are themselves")
        summary = f"{who}. Cannot tell who is at fault: {inside} waiting in torch.distributed or for a device."
        step = "Compare the ranks' stacks: all must make and destroy groups, and issue calls, in one order."
        return Finding("unknown", summary, "low", next_steps=(step,))
    if unseen:
        summary = f"{who}. Cannot tell for whom: {name_ranks(unseen, 'is', 'are')} not recorded."
        remedy = _GET_RECORDED if unseen & scene.ranks.keys() else _JOIN_NODES
        return Finding("unknown", summary, "low", next_steps=(f"Look at {name_ranks(unseen)} first.", remedy))
    if any(wait.channel.kind != "collective" for wait in waits):
        summary = f"{who}. Cannot tell for whom: a receive from any source names no peer."
        return Finding("unknown", summary, "low", next_steps=("Compare the stacks of the ranks that should send.",))
    if all(len(wait.channel.group.ranks()) == 1 for wait in waits) and scene.capture.file_context is not None:
        summary = f"{who}. Cannot tell for whom: the log does not name the peers."
        return Finding("unknown", summary, "low", next_steps=("Run it again under `flightrec run`.",))
    members = "Every member" + " that these files show" * (scene.capture.file_context is not None)
    summary = f"{who}. {members} has entered, so none is blamed."
    step = "Check the network and the devices (NCCL_DEBUG=INFO, dmesg), and that every rank passes the same sizes."
    file_context = scene.capture.file_context
    if file_context is not None and file_context.dumps and all(wait.channel.group.backend == "gloo" for wait in waits):
        # Gloo's dumps are taken on request, and one of a job that is moving may fall in the middle of a call.
        summary = f"{who}. {members} has entered. Cannot tell whether that call is stuck, or only under way."
        again = "Dump the job again in a few seconds. If that call is still open, check the network."
        return Finding("unknown", summary, "low", kind="unknown", next_steps=(again,))
    return Finding("stuck-in-collective", summary, "medium", next_steps=(step,))
