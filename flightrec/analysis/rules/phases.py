"""What the job has said of itself through `flightrec.step` and `flightrec.phase`."""

from dataclasses import replace

from flightrec.analysis.behaviour import behaviour_of
from flightrec.analysis.finding import Finding
from flightrec.analysis.rank import Rank
from flightrec.analysis.scene import Scene
from flightrec.evidence.ranges import name_ranks, sentence


def overrun(scene: Scene, finding: Finding) -> Finding:
    """A phase that has outlasted its own limit is a hang, even if nobody waits for it."""
    late = [rank for rank in scene.ranks.values() if rank.has_overrun]
    quiet = finding.kind == "healthy" or finding.cause == "no-progress"
    if not late or not quiet or not scene.capture.stalled_s:
        return finding
    first = late[0].process
    who = name_ranks((rank.number for rank in late), "has", "have")
    # The phase may be a wait, for a file or a message, on any other rank that stands still.
    alone = len(late) == 1 and all(r.has_overrun or r.has_left or r.working for r in scene.ranks.values())
    return Finding(
        cause="phase-overran",
        summary=sentence(f'{who} been in phase "{first.phase}" for longer than its {first.phase_limit_s:g} s.'),
        confidence="medium",
        culprits={rank.number: behaviour_of(rank) for rank in late if alone and not scene.unrecorded},
        next_steps=("See from the stacks what that phase is doing, or give it a longer timeout.",),
    )


def step_of(scene: Scene, finding: Finding) -> int | None:
    steps = [rank.process.step for rank in _foremost(scene, finding) if rank.process.step is not None]
    return min(
        steps, default=max((r.process.step for r in scene.ranks.values() if r.process.step is not None), default=None)
    )


def with_step_and_phase(scene: Scene, finding: Finding) -> Finding:
    phases = {rank.process.phase for rank in _foremost(scene, finding)}
    step, named = step_of(scene, finding), len(phases) == 1 and any(phases) and finding.cause != "phase-overran"
    parts = [*([f"at step {step}"] if step is not None else []), *([f'in phase "{min(phases)}"'] if named else [])]
    parts += ["past its timeout"] * (named and all(rank.has_overrun for rank in _foremost(scene, finding)))
    return replace(finding, summary=f"{finding.summary} {sentence(', '.join(parts))}.") if parts else finding


def _foremost(scene: Scene, finding: Finding) -> list[Rank]:
    return [rank for number, rank in scene.ranks.items() if number in finding.culprits or not finding.culprits]
