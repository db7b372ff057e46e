"""Finds one death for each process, from all that the process and its launchers have said."""

import re
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from flightrec.evidence.records import CUT_OFF
from flightrec.readers.logs.events import Death, Ending, Event, Timeout
from flightrec.readers.logs.facts import MOST_BUFFERED_STEPS, Facts
from flightrec.readers.logs.line import Place
from flightrec.readers.logs.rank_resolver import RankResolver

_GAVE_UP_WAITING = re.compile(r"Watchdog caught|DistBackendError|NCCL|gloo::")
_WORKER_WAS_ENDED = re.compile(r"killed by signal: (?:Terminated|Interrupt|Hangup)")
_STOP_SIGNALS = ("SIGTERM", "SIGINT", "SIGHUP")


@dataclass
class DeadProcess:
    death: Death
    rank: int | None
    host: str
    pid: int

    @property
    def is_nameless(self) -> bool:
        return self.rank is None and not self.pid


def find_dead_processes(
    facts: Facts, events: list[Event], resolver: RankResolver, *, has_waiters: bool
) -> list[DeadProcess]:
    """Returns the processes whose deaths may explain the job's end. The events are in the order of their lines."""
    return _DeathFinder(facts, events, resolver, has_waiters=has_waiters).find()


class _DeathFinder:
    def __init__(self, facts: Facts, events: list[Event], resolver: RankResolver, *, has_waiters: bool) -> None:
        self._facts = facts
        self._events = events
        self._resolver = resolver
        self._has_waiters = has_waiters
        self._deaths = [event for event in events if isinstance(event, Death)]
        self._exits = [death for death in self._deaths if death.from_launcher and not death.exceptions]
        self._endings = [event for event in events if isinstance(event, Ending)]

    def find(self) -> list[DeadProcess]:
        dead = _merge_by_process([self._identify(death) for death in self._own_reports()])
        telling_exits = [self._identify(death) for death in self._exits if self._is_telling(death)]
        _name_the_nameless(dead, telling_exits)
        self._name_the_nameless_on_each_node(dead)
        for exited in sorted(telling_exits, key=lambda process: process.is_nameless):
            _add_exit(exited, dead)

        if not self._facts.started:
            _mark_as_cut_off(dead)
        if not dead and not self._has_waiters:
            dead = self._first_error_of_a_launcher()
        return self._without_those_that_timed_out(dead)

    def _identify(self, death: Death) -> DeadProcess:
        home = self._resolver.home_of(death.who)
        return DeadProcess(death, self._resolver.rank_of(death.who), home.host, home.pid)

    def _own_reports(self) -> list[Death]:
        """Returns what processes said of their own deaths, without what only follows from something else."""
        reports = [death for death in self._deaths if not death.from_launcher and self._was_fatal(death)]
        if self._has_waiters:
            reports = [death for death in reports if not _is_abort_of_a_waiter(death)]

        # Whoever ends a rank ends its DataLoader's workers too, and the rank may hear of that first.
        # So the loss of a worker counts only if nothing else has happened.
        others = [death for death in reports if not _has_lost_a_worker(death)]
        some_were_signalled = any(death.signal for death in self._exits)
        if others or self._endings or self._has_waiters or some_were_signalled:
            return others
        return reports

    def _was_fatal(self, death: Death) -> bool:
        """Tells a death from an error that the job printed and survived. After that come more steps, or its end."""
        facts = self._facts
        steps_in_stream = facts.steps_by_stream[death.line.stream]
        steps_after = steps_in_stream - death.steps_before
        job_finished = facts.finished is not None and not death.line.follows(facts.finished) and not self._exits

        if death.certain:
            # A job's own logger may put the rank before its lines, just as torch does for a fatal exception.
            was_caught = bool(death.exceptions) and job_finished and steps_after > 1 and not self._has_waiters
            return not was_caught

        tolerated_steps = MOST_BUFFERED_STEPS if self._exits else 1
        if steps_after > tolerated_steps or job_finished:
            return False
        if death.from_the_top:
            return True
        # Steps in another file may have come before the error or after it.
        may_have_gone_on = facts.steps > steps_in_stream and not self._exits
        return not self._has_waiters and not may_have_gone_on

    def _was_told_to_end(self, death: Death) -> bool:
        return (death.line.who.place, death.who.pid) in self._facts.told_to_end

    def _is_telling(self, death: Death) -> bool:
        """Returns whether an exit says more than that the job was being ended."""
        if death.out_of_memory:
            return True
        # Such a process was still alive when another had failed.
        if self._was_told_to_end(death):
            return False

        after_an_ending = bool(self._endings) and death.line.order > self._endings[0].line.order
        if death.signal == "SIGKILL":
            return not after_an_ending
        if death.signal in _STOP_SIGNALS:
            return not after_an_ending and not self._has_waiters
        # A watchdog ends a waiter by an abort or an exit.
        if self._has_waiters and death.signal in ("", "SIGABRT"):
            return False
        if death.signal:
            return True
        return bool(death.status) and not after_an_ending

    def _name_the_nameless_on_each_node(self, dead: list[DeadProcess]) -> None:
        """Uses the exits that say nothing by themselves, since they still show whose traceback that was."""
        failed_by_place: defaultdict[Place, list[DeadProcess]] = defaultdict(list)
        for death in self._exits:
            if death.status and not self._was_told_to_end(death):
                failed_by_place[death.line.who.place].append(self._identify(death))
        dead_by_place: defaultdict[Place, list[DeadProcess]] = defaultdict(list)
        for process in dead:
            dead_by_place[process.death.line.who.place].append(process)
        for place, failed in failed_by_place.items():
            _name_the_nameless(dead_by_place[place], failed)

    def _first_error_of_a_launcher(self) -> list[DeadProcess]:
        for death in self._deaths:
            if death.from_launcher and death.exceptions:
                return [self._identify(death)]
        return []

    def _without_those_that_timed_out(self, dead: list[DeadProcess]) -> list[DeadProcess]:
        """Drops each death that came after the rank's own timeout, since it only follows from that."""
        first_timeouts: dict[int | None, int] = {}
        for event in self._events:
            if isinstance(event, Timeout) and event.op:
                first_timeouts.setdefault(self._resolver.rank_of(event.who), event.line.order)
        first_timeouts.pop(None, None)

        kept = []
        for process in dead:
            timeout_order = first_timeouts.get(process.rank)
            if timeout_order is None or process.death.line.order < timeout_order:
                kept.append(process)
        return kept


def _is_abort_of_a_waiter(death: Death) -> bool:
    return death.signal == "SIGABRT" and _GAVE_UP_WAITING.search(" ".join(death.last_words)) is not None


def _has_lost_a_worker(death: Death) -> bool:
    return bool(death.exceptions) and _WORKER_WAS_ENDED.search(death.exceptions[0].message) is not None


def _merge_by_process(reports: list[DeadProcess]) -> list[DeadProcess]:
    """Keeps each process's first report, and fills in from its later ones what that lacks."""
    firsts: dict[Hashable, DeadProcess] = {}
    for report in reports:
        first = firsts.setdefault(_identity_of(report), report)
        later = report.death
        has_traceback = bool(later.exceptions and later.exceptions[0].frames)
        if not first.death.certain and has_traceback:
            first.death = later
        elif first.death.signal and not first.death.frames:
            first.death.frames = later.frames
    return list(firsts.values())


def _identity_of(process: DeadProcess) -> Hashable:
    if process.rank is not None:
        return process.rank
    if process.pid:
        return process.host, process.pid
    return object()


def _name_the_nameless(dead: list[DeadProcess], exits: list[DeadProcess]) -> None:
    """Gives output with no prefix to the one process that a launcher saw end in the same way."""
    for signal in dict.fromkeys(process.death.signal for process in dead):
        nameless = [process for process in dead if process.is_nameless and process.death.signal == signal]
        if len(nameless) != 1:
            continue
        ranks_that_spoke = {process.rank for process in dead if process.rank is not None}
        alike = [exited for exited in exits if exited.death.signal == signal and not exited.is_nameless]
        candidates = [exited for exited in alike if exited.rank not in ranks_that_spoke]
        if len({(exited.rank, exited.pid) for exited in candidates}) == 1:
            nameless[0].rank = candidates[0].rank
            nameless[0].host = candidates[0].host
            nameless[0].pid = candidates[0].pid


def _add_exit(exited: DeadProcess, dead: list[DeadProcess]) -> None:
    """Adds what a launcher saw to the process's own report. Where there is none, the exit may stand alone."""
    same = _find_same_process(exited, dead)
    if same is not None:
        same.host = same.host or exited.host
        same.pid = same.pid or exited.pid
        if exited.death.out_of_memory:
            same.death.out_of_memory = True
            if same.is_nameless:
                same.rank = exited.rank
        return

    signal = exited.death.signal
    # Output that has no name on it may well be this process's.
    may_have_spoken = any(process.is_nameless and process.death.signal == signal for process in dead)
    if not may_have_spoken and (signal or not dead):
        dead.append(exited)


def _find_same_process(exited: DeadProcess, dead: list[DeadProcess]) -> DeadProcess | None:
    for process in dead:
        if exited.rank is not None:
            is_same = process.rank == exited.rank
        elif exited.pid:
            is_same = process.pid == exited.pid
        else:
            # The exit is that of a node, or of several tasks.
            is_same = not exited.host or process.host in ("", exited.host)
        if is_same:
            return process
    return None


def _mark_as_cut_off(dead: list[DeadProcess]) -> None:
    """Marks the silent aborts and exits of a log that lacks its start, because a waiter ends in these ways too."""
    if any(process.death.exceptions for process in dead):
        return
    for process in dead:
        death = process.death
        is_silent_abort = death.signal == "SIGABRT" and not death.last_words
        if is_silent_abort or death.status:
            death.last_words = [CUT_OFF]
