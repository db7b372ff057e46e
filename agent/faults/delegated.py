"""A fatal signal that has gone to somebody else's handler, which may or may not end the process."""

import time
from concurrent.futures import Future
from dataclasses import dataclass

from flightrec.agent.faults.messages import SignalReport
from flightrec.agent.processes.watched import WatchedProcess
from flightrec.evidence.records import Fault, LateStacks

# For so long after the signal, another signal or a death may still be put down to it.
_RECENT_S = 5.0


@dataclass
class DelegatedSignal:
    """It becomes a fault only if the process then dies of it."""

    owner: WatchedProcess | None
    report: SignalReport
    fault: Fault
    stacks: Future[LateStacks] | None
    survived: bool = False

    def is_passed_on_as(self, later: SignalReport) -> bool:
        """Returns whether the later signal is only the handler passing this one on."""
        return not self.survived and self.fault.thread == later.thread and self._is_recent()

    def explains_death(self, ending_signal: int | None) -> bool:
        if not self._is_recent():
            return False
        # A handler may also return after it has restored the default action, and the same fault then strikes again.
        return not self.survived or ending_signal == self.report.signal

    def _is_recent(self) -> bool:
        return time.monotonic() - self.fault.at_s < _RECENT_S
