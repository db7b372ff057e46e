"""One death for each process, from all that it and its launchers have said."""

import re
from collections import defaultdict
from dataclasses import dataclass

from flightrec.evidence.records import CUT_OFF
from flightrec.readers.logs.census import Census
from flightrec.readers.logs.facts import Death, Ending, Facts, Place, Timeout

_GAVE_UP = re.compile(r"Watchdog caught|DistBackendError|NCCL|gloo::")
_WORKER_ENDED = re.compile(r"killed by signal: (?:Terminated|Interrupt|Hangup)")


@dataclass
class Dead:
    death: Death
    rank: int | None
    host: str
    pid: int


def deaths_in(facts: Facts, census: Census, waiters: set[int]) -> list[Dead]:
    events = sorted(facts.events.values(), key=lambda event: event.line.order)
    deaths = [event for event in events if isinstance(event, Death)]
    exits = [death for death in deaths if death.hearsay and not death.exceptions]
    stuck = bool(waiters)
    told = [death for death in deaths if not death.hearsay and _was_fatal(death, facts, bool(exits), stuck)]
    told = [d for d in told if not (stuck and d.signal == "SIGABRT" and _GAVE_UP.search(" ".join(d.words)))]
    endings = [event for event in events if isinstance(event, Ending)]
    if endings or stuck or not all(map(_has_lost_a_worker, told)) or any(e.signal for e in exits):
        told = [death for death in told if not _has_lost_a_worker(death)]
    dead = _merged([_placed(death, census) for death in told])
    cancelled = min((ending.line.order for ending in endings), default=facts.order + 1)
    heard = [_placed(death, census) for death in exits if _is_news(death, facts, cancelled, stuck)]
    _name_the_nameless(dead, heard)
    # Node by node. An exit that is no news by itself still says whose traceback that was.
    failed: defaultdict[Place, list[Dead]] = defaultdict(list)
    for death in (death for death in exits if death.status and not _was_dismissed(death, facts)):
        failed[death.line.who.place].append(_placed(death, census))
    nameless: defaultdict[Place, list[Dead]] = defaultdict(list)
    for each in (each for each in dead if each.death.line.who.place in failed):
        nameless[each.death.line.who.place].append(each)
    for place, there in nameless.items():
        _name_the_nameless(there, failed[place])
    for each in sorted(heard, key=lambda each: each.rank is None and not each.pid):
        _add_hearsay(each, dead)
    if not facts.started and not any(each.death.exceptions for each in dead):
        for each in dead:  # What it said first may be cut off, and a waiter ends in these ways too.
            if (each.death.signal == "SIGABRT" and not each.death.words) or each.death.status:
                each.death.words = [CUT_OFF]
    if not dead and not stuck:  # Only then does a launcher's own error matter.
        dead = [_placed(death, census) for death in deaths if death.hearsay and death.exceptions][:1]
    # Whatever ends a rank after its own timeout only follows from that.
    gave_up = {census.rank_of(e.who): e.line.order for e in reversed(events) if isinstance(e, Timeout) and e.op}
    return [
        each for each in dead if each.rank is None or each.death.line.order < gave_up.get(each.rank, facts.order + 1)
    ]


def _placed(death: Death, census: Census) -> Dead:
    rank = census.rank_of(death.who)
    return Dead(death, rank, *census.home_of(death.who, rank))


def _was_fatal(death: Death, facts: Facts, some_exited: bool, stuck: bool) -> bool:
    """A job may print an error and go on. Then more steps follow, or its end."""
    steps_after = facts.steps_in[death.line.stream] - death.steps_before
    finished = facts.finished is not None and not death.line.follows(facts.finished) and not some_exited
    if death.certain:  # A job's own logger may put the rank before its lines, as torch does.
        return not (death.exceptions and finished and steps_after > 1 and not stuck)
    # Steps in another file may have come before or after.
    elsewhere = facts.steps > facts.steps_in[death.line.stream] and not some_exited
    went_on = steps_after > (8 if some_exited else 1)
    return not went_on and not finished and (death.from_the_top or not (stuck or elsewhere))


def _has_lost_a_worker(death: Death) -> bool:
    """Whoever ends a rank ends its DataLoader's workers too, and the rank may hear of that first."""
    return any(_WORKER_ENDED.search(raised.message) for raised in death.exceptions[:1])


def _was_dismissed(death: Death, facts: Facts) -> bool:
    return (death.line.who.place, death.who.pid) in facts.dismissed


def _is_news(death: Death, facts: Facts, cancelled: int, stuck: bool) -> bool:
    """Whether an exit says more than that the job was being ended."""
    if death.out_of_memory:
        return True
    if _was_dismissed(death, facts):  # So it was alive when another had failed.
        return False
    ordered = death.line.order > cancelled
    if death.signal in ("SIGTERM", "SIGINT", "SIGHUP", "SIGKILL"):
        return not ordered and (death.signal == "SIGKILL" or not stuck)
    return not (stuck and death.signal in ("", "SIGABRT")) and bool(death.signal or (death.status and not ordered))


def _merged(dead: list[Dead]) -> list[Dead]:
    """A process's first words count, and its later ones fill in what those lack."""
    first: dict[object, Dead] = {}
    for each in dead:
        key = each.rank if each.rank is not None else (each.host, each.pid) if each.pid else id(each)
        known = first.setdefault(key, each)
        if not known.death.certain and each.death.exceptions and each.death.exceptions[0].frames:
            known.death = each.death
        elif known.death.signal and not known.death.frames:
            known.death.frames = each.death.frames
    return list(first.values())


def _name_the_nameless(dead: list[Dead], heard: list[Dead]) -> None:
    """Output with no prefix is the work of the one process that a launcher saw to end in that way."""
    for signal in {each.death.signal for each in dead}:
        nameless = [each for each in dead if each.rank is None and not each.pid and each.death.signal == signal]
        spoken = {each.rank for each in dead}
        exits = [e for e in heard if e.death.signal == signal and (e.pid or e.rank is not None)]
        exits = [each for each in exits if each.rank is None or each.rank not in spoken]
        if len(nameless) == 1 == len({(each.rank, each.pid) for each in exits}):
            nameless[0].rank, nameless[0].host, nameless[0].pid = exits[0].rank, exits[0].host, exits[0].pid


def _add_hearsay(exit_: Dead, dead: list[Dead]) -> None:
    death = exit_.death
    same = [
        each
        for each in dead
        if (each.rank is not None and each.rank == exit_.rank)
        or (each.pid and each.pid == exit_.pid and exit_.rank is None)
    ]
    if exit_.rank is None and not exit_.pid:  # It is about a node, or about several tasks.
        same = [each for each in dead if not exit_.host or each.host in ("", exit_.host)]
    for each in same[:1]:
        each.host, each.pid = each.host or exit_.host, each.pid or exit_.pid
        each.death.out_of_memory |= death.out_of_memory
    # The output that has no name on it may well be this process's.
    unclaimed = any(each.rank is None and each.death.signal == death.signal and not each.pid for each in dead)
    if not same and not unclaimed and (death.signal or not dead):
        dead.append(exit_)
    elif same and death.out_of_memory and same[0].rank is None and not same[0].pid:
        same[0].rank = exit_.rank
