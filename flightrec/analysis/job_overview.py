"""A live job at a glance, from its rings alone, with equal ranks together."""

from collections import defaultdict

from flightrec.analysis.rank import Rank
from flightrec.analysis.scene import Scene
from flightrec.analysis.stragglers import stragglers
from flightrec.evidence.records import Capture, Group
from flightrec.evidence.row import Row
from flightrec.progress import STILL_S, Wait, align

_NOTICEABLE_S = 1.0  # In a job that runs, ranks are a call apart at any instant.


def overview(capture: Capture) -> tuple[Row, ...]:
    scene = Scene.of(capture)
    slow = {straggler.rank for straggler in stragglers(scene)}
    waits = {
        wait.rank: wait
        for wait in sorted(align({n: r.process for n, r in scene.ranks.items()}), key=lambda w: bool(w.absent))
    }
    furthest: defaultdict[Group, int] = defaultdict(int)
    for channel in (c for rank in scene.ranks.values() for c in rank.channels if c.kind == "collective"):
        furthest[channel.group] = max(furthest[channel.group], channel.entered)
    moving = capture.stalled_s < _NOTICEABLE_S and not all(rank.calls for rank in scene.ranks.values())
    moving = moving or any(age_s < _NOTICEABLE_S for rank in scene.ranks.values() for age_s in rank.ages_s[-1:])
    alike: defaultdict[object, list[Row]] = defaultdict(list)
    for number, rank in scene.ranks.items():
        lags = (furthest[c.group] - c.entered for c in rank.channels if c.kind == "collective" and not c.closed)
        row = _row(rank, waits.get(number), max(lags, default=0), number in slow, moving, capture.stalled_s)
        alike[
            row.state, row.straggler, row.phase, None if row.state == "running" and moving else (row.call, row.lag)
        ].append(row)
    rows = [_folded(same) for same in alike.values()]
    rows += [Row(node.ranks, (node.host,), "no word") for node in capture.missing]
    return tuple(sorted(rows, key=lambda row: (len(row.ranks), row.ranks)))


def _row(rank: Rank, wait: Wait | None, lag: int, slow: bool, moving: bool, stalled_s: float) -> Row:
    process = rank.process
    call = (wait and rank.call(wait.channel, wait.seq)) or (rank.calls[-1] if rank.calls else None)
    waiting_s = max(rank.age_of(call), 0.0) if wait and call else stalled_s if wait else process.still_s or 0.0
    state = "waiting" if wait and waiting_s > _NOTICEABLE_S else "behind" if lag and not moving else "running"
    state = "in one call" if (process.still_s or 0) > STILL_S else state
    group = rank.channels[call.channel].group if call else None
    name = (
        ""
        if call is None or group is None
        else f"{call.op} #{call.seq}" + f" of {group.label}" * (group.label != "default")
    )
    return Row(
        ranks=(rank.number,),
        hosts=(process.id.host,),
        state=process.state if process.state in ("stopped", "exited") else state,
        call=name or (f"#{wait.seq}" if wait else ""),  # An agent that is in a capture gives counters alone.
        waiting_s=waiting_s if state in ("waiting", "in one call") else 0.0,
        lag=lag if not moving or lag > 2 else 0,
        straggler=slow,
        step=process.step,
        phase=process.phase,
    )


def _folded(rows: list[Row]) -> Row:
    first, steps = rows[0], [row.step for row in rows if row.step is not None]
    return Row(
        ranks=tuple(row.ranks[0] for row in rows),
        hosts=tuple(sorted({row.hosts[0] for row in rows})),
        state=first.state,
        call=first.call,
        waiting_s=round(max(row.waiting_s for row in rows), 1),
        lag=max(row.lag for row in rows),
        straggler=first.straggler,
        step=min(steps, default=None),
        phase=first.phase,
    )
