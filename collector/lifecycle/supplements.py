"""The stacks that are taken after a verdict, because they are slow: gdb's, and those of the ranks' children."""

from flightrec.collector.lifecycle.open_incident import OpenIncident
from flightrec.collector.nodes.requests import Requests
from flightrec.evidence import causes
from flightrec.evidence.records import Capture, ProcessId
from flightrec.transport import NodeSupplement

_MOST_SUSPECTS = 4


class Supplements:
    """Asks for them, and adds the answers to the incident that they were asked for, even if that is over."""

    def __init__(self, requests: Requests) -> None:
        self._requests = requests
        self._incident: OpenIncident | None = None

    def request(self, incident: OpenIncident, now: float) -> None:
        """Asks the agents for whatever more the incident can use."""
        # A job that has crashed or been told to end must not be kept waiting.
        if incident.capture.trigger in ("fault", "stop"):
            return
        children = _find_living_children(incident.capture)
        suspects = _find_suspects(incident)
        if children or suspects:
            self._incident = incident
            self._requests.start_supplement(children, suspects, now)

    def accept(self, peer: bytes, answer: NodeSupplement) -> None:
        is_awaited = self._requests.accept_supplement(peer, answer)
        if is_awaited and self._incident is not None:
            self._incident.add(answer.supplement)


def _find_living_children(capture: Capture) -> tuple[ProcessId, ...]:
    children = []
    for process in capture.processes:
        if process.child_of is not None and process.state != "exited":
            children.append(process.id)
    return tuple(children)


def _find_suspects(incident: OpenIncident) -> tuple[ProcessId, ...]:
    """Returns the culprits that are known to be going nowhere. gdb takes seconds of a core, so it is only for them."""
    if incident.verdict.state != "confirmed":
        return ()

    stuck = set()
    for culprit in incident.verdict.culprits:
        cause = causes.by_id(culprit.cause)
        if not cause.may_only_be_slow and not cause.process_has_ended:
            stuck.add((culprit.host, culprit.pid))

    suspects = []
    for process in incident.capture.processes:
        if (process.id.host, process.id.pid) in stuck:
            suspects.append(process.id)
    return tuple(suspects[:_MOST_SUSPECTS])
