"""Threads that died of an exception. The process lives on, and whatever waited for one waits for ever."""

import re
from collections import defaultdict
from dataclasses import replace

from flightrec.analysis.casualty import brief
from flightrec.analysis.finding import Finding
from flightrec.analysis.rank import Rank
from flightrec.analysis.scene import Scene
from flightrec.evidence.frames import place, site_of
from flightrec.evidence.ranges import name_ranks
from flightrec.evidence.records import DeadThread

_WAITS_FOR_A_THREAD = re.compile(r"/lib(?:64)?/python3[.\dt]*/(?:threading|queue)\.py$")
_UNEXPLAINED = ("blocked", "blocked-on-lock")
_MOST_SHOWN = 3


def with_dead_threads(scene: Scene, finding: Finding) -> Finding:
    """It changes nobody's blame: healthy jobs lose threads too."""
    if finding.kind != "hang" or not (finding.culprits or finding.cause == "no-progress"):
        return finding
    alike: defaultdict[tuple[bool, str, str], list[tuple[Rank, DeadThread]]] = defaultdict(list)
    for rank in (rank for number, rank in scene.ranks.items() if number in finding.culprits or not finding.culprits):
        behaviour = finding.culprits.get(rank.number)
        # A DataLoader's own thread, or a queue's feeder, dies in the worker that the rank waits for.
        for each in (rank, behaviour.at) if behaviour and behaviour.at else (rank,):
            bears = (behaviour is None or behaviour.cause in _UNEXPLAINED) and _waits_for_a_thread(each)
            for dead in reversed(each.process.dead_threads):
                alike[bears, dead.chain[0].name, _where(dead)].append((each, dead))
    lines, summary, steps = [], finding.summary, finding.next_steps
    for (bears, name, where), found in sorted(alike.items(), key=lambda item: not item[0][0])[:_MOST_SHOWN]:
        dead, who = found[0][1], name_ranks({rank.number for rank, _ in found})
        message = f": {text}" if (text := brief(dead.chain[0].message)) else ""
        lines.append(f'{dead.age_s:.0f} s ago, thread "{dead.name}" of {who} died of {name}{where}{message}')
        if bears and len(lines) == 1:
            summary += f" A thread of {who} has died of {name}{where}."
            step = f"If that wait is for the dead thread, fix the {name.rpartition('.')[2]}{where}"
            steps = (f"{step}, and have the thread pass its errors on to whoever waits for it.", *steps)
    return replace(finding, summary=summary, evidence=(*lines, *finding.evidence), next_steps=steps)


def _waits_for_a_thread(rank: Rank) -> bool:
    if rank.frames and _WAITS_FOR_A_THREAD.search(rank.frames[0].file):
        return True
    return rank.thread is not None and rank.thread.syscall == "futex"


def _where(dead: DeadThread) -> str:
    frames = dead.chain[0].frames
    site = site_of(frames) or (frames[0] if frames else None)
    return f" at {place(site)}" if site else ""
