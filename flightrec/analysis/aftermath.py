"""A crash's fields in the verdict: the first fault, and the list of what followed it."""

from collections import defaultdict
from collections.abc import Iterator

from flightrec.analysis.casualty import Casualty
from flightrec.analysis.finding import Finding
from flightrec.analysis.scene import Scene
from flightrec.evidence.verdict import Consequence, FirstFault

_MOST_CONSEQUENCES = 8
_OUTPUT_LINES = 8


def first_fault(casualty: Casualty) -> FirstFault:
    fault, raised = casualty.fault, casualty.raised
    return FirstFault(
        pid=fault.id.pid or None,
        child=fault.child,
        thread=fault.thread or None,
        signal=fault.signal or None,
        address=None if fault.address is None else f"{fault.address:#x}",
        exception=raised.name if raised else None,
        message=raised.message if raised else None,
        exit_status=fault.status,
        at_exit=casualty.at_exit,
        output=fault.output[-_OUTPUT_LINES:],
    )


def consequences(scene: Scene, finding: Finding) -> tuple[Consequence, ...]:
    alike: defaultdict[str, list[int]] = defaultdict(list)
    for casualty in _followers(scene, finding):
        if casualty.fault.rank is not None and casualty.fault.rank not in alike[what := _what(casualty)]:
            alike[what].append(casualty.fault.rank)
    return tuple(Consequence(tuple(sorted(ranks)), what) for what, ranks in alike.items())[:_MOST_CONSEQUENCES]


def _followers(scene: Scene, finding: Finding) -> Iterator[Casualty]:
    for casualty in scene.casualties:
        first = any(casualty is named or casualty.is_like(named) for named in finding.casualties[:1])
        before = casualty.fault.minor and casualty.fault.child
        if not first and not before and not any(casualty is named for named in finding.casualties):
            yield casualty


def _what(casualty: Casualty) -> str:
    fault = casualty.fault
    how = (
        f"raised {casualty.raised.name}" if casualty.raised else f"died of {fault.signal}" if fault.signal else "exited"
    )
    if casualty.nature == "timeout":
        return f"{how} on giving up waiting"
    if casualty.nature == "echo":
        return f"{how} on losing a peer"
    if fault.by_launcher and fault.how == "exit":
        return f"{how} from the launcher" if fault.signal else f"{how} when the launcher said so"
    if fault.child:
        return f"had a child process that {how}"
    return (
        f"{how}: {casualty.message}"
        if casualty.message
        else how + (f" with status {fault.status}" if fault.status else "")
    )
