"""Says how the job went, by its logs: how far it got, what ended it, and whether lines are missing."""

import itertools
import statistics

from flightrec.evidence.records import FileContext, Quote
from flightrec.readers.logs.dead_process import DeadProcess
from flightrec.readers.logs.events import Ending, Event
from flightrec.readers.logs.facts import Facts

_MOST_REMARKS = 3
_DISTINCTIVE_END = 40  # Many ranks print the same warning, each with its own start.
_GAP_LINES_BEFORE_ERRORS = 2


def find_main_ending(events: list[Event]) -> Ending | None:
    """Returns the ending that says most: a lost node, else a scheduler's reason, else the first."""
    endings = [event for event in events if isinstance(event, Ending)]
    for ending in endings:
        if ending.lost_node:
            return ending
    for ending in endings:
        # Slurm's reasons are in capitals.
        if ending.reason.isupper():
            return ending
    return endings[0] if endings else None


def describe_job(
    facts: Facts, events: list[Event], dead: list[DeadProcess], *, local_size: int, in_doubt: bool
) -> FileContext:
    """Returns what the analysis needs to know beside the ranks' own evidence."""
    ending = find_main_ending(events)
    steps = list(facts.last_steps)
    if ending is not None:
        steps = [step for step in steps if not step.line.follows(ending.line)]
    times = sorted({step.time for step in steps if step.time is not None})

    return FileContext(
        whole=not in_doubt and not _has_gaps(facts, events),
        local_size=local_size,
        saw_the_start=facts.started,
        saw_the_end=bool(facts.worker_pids),
        last_step=steps[-1].line.quote() if steps else None,
        usual_gap_s=_usual_gap_s(times),
        last_gap_s=_last_gap_s(times, ending),
        finished=facts.finished.quote() if facts.finished else None,
        ended_by=_reason_of(ending),
        ending=ending.line.quote() if ending else None,
        ended_first=_do_all_follow_an_ending(dead, events),
        remarks=_distinct_remarks(facts),
        earlier=_distinct_earlier_failures(facts),
    )


def _has_gaps(facts: Facts, events: list[Event]) -> bool:
    """Returns whether lines were left out from among the errors, by Ray or by whoever pasted them."""
    first_error = min((event.line.order for event in events), default=0)
    return any(gap.order >= first_error - _GAP_LINES_BEFORE_ERRORS for gap in facts.gaps)


def _usual_gap_s(times: list[float]) -> float | None:
    gaps = [later - earlier for earlier, later in itertools.pairwise(times)]
    if not gaps:
        return None
    # The longest gap counts too, so that a pause such as one for a checkpoint does not look like a hang.
    return max(statistics.median(gaps), max(gaps) / 2)


def _last_gap_s(times: list[float], ending: Ending | None) -> float | None:
    if ending is None or not ending.time or not times:
        return None
    return ending.time - times[-1]


def _reason_of(ending: Ending | None) -> str:
    if ending is None:
        return ""
    return ending.reason or "cancellation"


def _do_all_follow_an_ending(dead: list[DeadProcess], events: list[Event]) -> bool:
    endings = [event.line for event in events if isinstance(event, Ending)]
    for process in dead:
        follows_an_ending = any(process.death.line.follows(ending) for ending in endings)
        if not follows_an_ending:
            return False
    return True


def _distinct_remarks(facts: Facts) -> tuple[Quote, ...]:
    by_end = {line.text[-_DISTINCTIVE_END:]: line.quote() for line in facts.remarks}
    return tuple(by_end.values())[:_MOST_REMARKS]


def _distinct_earlier_failures(facts: Facts) -> tuple[Quote, ...]:
    quotes = [line.quote() for line in facts.earlier_failures]
    by_text = {quote.text: quote for quote in quotes}
    return tuple(by_text.values())
