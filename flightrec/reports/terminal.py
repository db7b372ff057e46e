"""The report for a terminal: the answer first, and no more than a screen."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from flightrec.evidence.frames import folded, place
from flightrec.evidence.ranges import name_ranks, sentence
from flightrec.evidence.records import Frame
from flightrec.evidence.verdict import Culprit, Verdict, Waiting
from flightrec.reports.lines import Line

_COLOURS = {"hang": "bold red", "crash": "bold red", "healthy": "bold green"}
STATES = {
    "provisional": "Provisional: a first long pause looks just like this. If the job moves on, it is no incident.",
    "resolved": "Resolved: the job has moved on since.",
}
FLEETING = "These files will go when this container does. To keep them, give --out a folder that is mounted."
_MOST_WAITS = 3
_MOST_STACKS = 2
_MOST_NOTES = 3
_MOST_QUOTES = 5
_MOST_STEPS = 2
_WIDEST_SOURCE = 70


def summary(verdict: Verdict, report: Path | None, *, fleeting: bool = False) -> list[Line]:
    """`fleeting`: the report will not outlast the job, so nothing is left for it to tell."""
    try:
        lines = list(conclusion(verdict, whole=fleeting))
    except Exception as error:  # The answer matters more than its details.
        lines = [headline(verdict), [(f"  The rest cannot be shown: {error!r}", "dim")]]
    if report is not None:
        lines.append([("  Report: ", "bold"), (str(report), "")])
    if report is not None and fleeting:
        lines.append([(f"  {FLEETING}", "yellow")])
    return lines


def headline(verdict: Verdict) -> Line:
    kind = (f"{verdict.kind.upper()}. ", _COLOURS.get(verdict.kind, "bold yellow"))
    return [("flightrec: ", "bold"), kind, (verdict.summary, "bold")]


def conclusion(verdict: Verdict, *, whole: bool) -> Iterator[Line]:
    yield headline(verdict)
    if verdict.kind != "healthy" and verdict.state in STATES:
        yield [("  " + STATES[verdict.state], "yellow")]
    yield from details(verdict, whole=whole)
    for step in verdict.next_steps[: None if whole else _MOST_STEPS]:
        yield [("  Next: ", "bold cyan"), (step, "")]


def details(verdict: Verdict, *, whole: bool) -> Iterator[Line]:
    stacks = list(culprit_stacks(verdict)) or ([] if verdict.fault else list(_equal_stacks(verdict)))
    for title, frames in stacks[: None if whole else _MOST_STACKS]:
        yield [("  " + title, "")]
        yield from frame_lines(frames, own=_site_file(verdict), indent="    ")
    if not whole and len(stacks) > _MOST_STACKS:
        yield [(f"  {len(stacks) - _MOST_STACKS} more in the report.", "dim")]
    for waiting in () if verdict.fault else verdict.waiting[: None if whole else _MOST_WAITS]:
        yield [("  " + waiting_line(waiting, verdict.stalled_s), "")]
    for quote in verdict.quotes[: None if whole else _MOST_QUOTES]:
        yield [(f"  {quote.file.rpartition('/')[2]}:{quote.line}: ", "cyan"), (quote.text, "dim")]
    for note in verdict.evidence[: None if whole else _MOST_NOTES]:
        yield [("  " + note, "dim")]
    for consequence in verdict.consequences[: None if whole else _MOST_WAITS]:
        yield [(f"  Then {who(consequence.ranks, consequence.replica)} {consequence.what}".rstrip(".") + ".", "dim")]


def frame_lines(frames: Sequence[Frame], own: set[str], indent: str) -> Iterator[Line]:
    places = [folded(f.function)[:_WIDEST_SOURCE] if f.native else f"{place(f)} in {f.function}" for f in frames]
    width = min(max(map(len, places), default=0), 48)
    for where, frame in zip(places, frames, strict=True):
        text = (frame.library or frame.file).rpartition("/")[2] if frame.native else frame.source
        source = text if len(text) <= _WIDEST_SOURCE else text[: _WIDEST_SOURCE - 1] + "…"
        style = "bold" if frame.file in own else ""
        yield [(indent + where.ljust(width) + "  ", style), (source, "" if style else "dim")]


def who(ranks: Sequence[int], replica: str | None, singular: str = "", plural: str = "") -> str:
    verb = singular if len(set(ranks)) == 1 else plural
    return " ".join(filter(None, (name_ranks(ranks), replica and f"of replica {replica}", verb)))


def _site_file(verdict: Verdict) -> set[str]:
    return {culprit.site.file for culprit in verdict.culprits if culprit.site}


def culprit_stacks(verdict: Verdict) -> Iterator[tuple[str, tuple[Frame, ...]]]:
    alike: defaultdict[tuple[tuple[Frame, ...], str | None], list[Culprit]] = defaultdict(list)
    for culprit in verdict.culprits:
        alike[culprit.frames, culprit.replica].append(culprit)
    for (frames, replica), same in alike.items():
        first, ranks = same[0], [culprit.rank for culprit in same if culprit.rank is not None]
        subject = sentence(who(ranks, replica)) if ranks else "A process"
        places = [" ".join(filter(None, (c.host, f"pid {c.pid}" if c.pid else ""))) for c in same if c.host or c.pid]
        processes = f" ({', '.join(places[:2])}{', …' * (len(places) > 2)})" if places else ""
        if verdict.fault and verdict.fault.child:
            subject = f"The child of {who(ranks, replica)}" if ranks else subject
        fault = verdict.fault
        unseen = fault is not None and fault.thread is None and fault.exception is None and not verdict.quotes
        unseen = unseen or first.cause in ("exited", "absent")
        verb = "last called from" if unseen else "failed at" if fault else "is at" if len(same) == 1 else "are at"
        verb = "left the others' path at" if first.cause in ("diverged", "collective-mismatch") else verb
        if frames or places:
            yield subject + processes + (f" {verb}:" if frames else ": there is no stack."), frames


def _equal_stacks(verdict: Verdict) -> Iterator[tuple[str, tuple[Frame, ...]]]:
    for equal in verdict.stacks:
        yield f"{sentence(who(equal.ranks, equal.replica, 'is', 'are'))} at:", equal.frames


def waiting_line(waiting: Waiting, stalled_s: float) -> str:
    subject = sentence(who(waiting.ranks, waiting.replica, "has", "have"))
    whom = f" for {who(waiting.waits_for, waiting.waits_for_replica)}" if waiting.waits_for else ""
    site = f" ({place(waiting.site)} in {waiting.site.function})" if waiting.site else ""
    call = waiting.op if waiting.backend in ("setup", "") else f'{waiting.op} #{waiting.seq} of group "{waiting.group}"'
    return f"{subject} waited{f' {stalled_s:.0f} s' * (stalled_s > 0)}{whom} in {call}{site}."
