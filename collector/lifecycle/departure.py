"""When the collector leaves."""

import time

from flightrec.collector.nodes import Nodes
from flightrec.collector.nodes.goodbyes import Goodbyes
from flightrec.runtime import Runtime

# After the job has ended on the collector's node, the other nodes get this long to end too.
_LINGER_S = 2.5
# By this long after that end, the collector leaves whatever is still under way.
_LEAVING_DEADLINE_S = 6.0
# A stand-alone collector leaves when every agent has been silent for this long.
_ABANDONED_AFTER_S = 30.0
_DISMISSAL_DEADLINE_S = 1.5
_DISMISSAL_POLL_S = 0.005


class Departure:
    """Follows the end of the job on the collector's own node, or on every node if it has none of its own."""

    def __init__(self, runtime: Runtime | None, nodes: Nodes, goodbyes: Goodbyes, now: float) -> None:
        self.last_heartbeat_at = now
        self._runtime = runtime
        self._own_node = None if runtime is None else runtime.node()
        self._nodes = nodes
        self._goodbyes = goodbyes
        self._job_ended_at: float | None = None

    @property
    def has_begun(self) -> bool:
        """Whether the job has ended on the collector's own node."""
        return self._job_ended_at is not None

    def is_due(self, now: float, *, is_busy: bool) -> bool:
        """Returns whether the collector should leave. It `is_busy` while it has something to file."""
        if self._runtime is None:
            return not is_busy and self._have_all_agents_gone(now)

        if self._job_ended_at is None:
            if self._own_node not in self._goodbyes and not self._runtime.has_ended():
                return False
            self._job_ended_at = now

        ended_s = now - self._job_ended_at
        if ended_s > _LEAVING_DEADLINE_S:
            return True
        own_agent_is_done = self._own_node in self._goodbyes or self._runtime.daemon("agent") is None
        if is_busy or not own_agent_is_done:
            return False
        return ended_s > _LINGER_S or not self._nodes.any_is_heard(now)

    def has_job_failed(self) -> bool:
        """Returns whether the job is known to have failed on any node."""
        if self._runtime is not None and self._runtime.finished() is False:
            return True
        return self._goodbyes.any_has_failed

    def wait_for_own_agent(self) -> None:
        """Waits for the node's agent to read its dismissal, without which it would file its faults again.

        ZeroMQ drops what an agent has not read when its link closes.
        """
        if self._runtime is None:
            return
        deadline = time.monotonic() + _DISMISSAL_DEADLINE_S
        while self._runtime.daemon("agent") is not None and time.monotonic() < deadline:
            time.sleep(_DISMISSAL_POLL_S)

    def _have_all_agents_gone(self, now: float) -> bool:
        if self._nodes.any_is_heard(now):
            return False
        all_have_said_goodbye = bool(self._goodbyes) and not self._nodes
        return all_have_said_goodbye or now - self.last_heartbeat_at > _ABANDONED_AFTER_S
