"""The ranks that can be seen wait for, or have lost, a node that has gone silent."""

from flightrec.analysis.finding import Behaviour, Finding
from flightrec.analysis.scene import Scene
from flightrec.analysis.wording import clauses, who_waits
from flightrec.evidence.ranges import name_ranks, sentence
from flightrec.evidence.records import Missing, Process

_CLEARLY_FIRST_S = 0.5  # Two heartbeats.


def name_node(node: Missing) -> str:
    return f"node {node.host}" + (f" ({name_ranks(node.ranks)})" if node.ranks else "")


def lost_node(scene: Scene) -> Finding | None:
    """No rank is blamed: a dead node, a cut link and a stopped agent all look alike from here."""
    reported = {casualty.fault.id.host for casualty in scene.casualties}  # Their agents outlived the first fault.
    vanished = [r.process for r in scene.ranks.values() if r.process.vanished_s and r.process.id.host not in reported]
    if not scene.missing and not vanished:
        return None
    waits = [wait for wait in scene.all_waits() if wait.rank not in scene.victims]
    failed = [number for number, nature in scene.victims.items() if nature == "echo"]
    inside = [rank.number for rank in scene.ranks.values() if rank.in_c10d]
    if failed:
        effect = f"{name_ranks(failed)} failed on losing a peer"
    elif waits or inside:
        effect = who_waits(scene, waits) or f"{name_ranks(inside, 'waits', 'wait')} in torch.distributed"
    else:
        return None
    if not scene.missing:
        return _ended_unheard(vanished, effect, bool(failed))
    hosts = ", ".join(node.host for node in scene.missing[:4])
    return Finding(
        cause="node-lost",
        summary=sentence(f"{clauses([f'{name_node(node)} is lost' for node in scene.missing])}; {effect}."),
        confidence="medium",
        kind="crash" if failed else "hang",
        next_steps=(
            f"See whether {hosts} is up and can be reached: the scheduler's log, `dmesg` there, and the network.",
            "If it is, its agent has kept its own evidence. `flightrec analyze` on the job's folder merges that.",
        ),
    )


def _ended_unheard(vanished: list[Process], effect: str, failed: bool) -> Finding:
    """A rank is blamed only if it alone went first, and a peer has felt it go."""
    earliest = max(process.vanished_s or 0 for process in vanished)
    first = [process for process in vanished if earliest - (process.vanished_s or 0) < _CLEARLY_FIRST_S]
    ranks, hosts = [process.rank or 0 for process in first], sorted({process.id.host for process in first})
    step = "Read srun's lines for how that task ended. With `srun flightrec run --`, flightrec sees that itself."
    blamed = {ranks[0]: Behaviour("exited", "has ended", "have ended", step)} if failed and len(first) == 1 else {}
    ended = name_ranks(ranks, "has", "have") if blamed else name_ranks(ranks, "seems to have", "seem to have")
    return Finding(
        cause="exited" if blamed else "unknown",
        summary=sentence(f"{ended} ended on {', '.join(hosts[:4])}; {effect}."),
        confidence="medium" if blamed else "low",
        kind="crash" if failed else "hang",
        culprits=blamed,
        evidence=("The agent there was killed, as a scheduler does when a node's last task has ended.",),
        next_steps=(step,),
    )
