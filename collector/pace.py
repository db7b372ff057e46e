"""How often the collector looks at the whole job, and agents report. A look costs in proportion to the job."""

_TICK_S = 0.25
_SMALL = 32  # Nodes. Up to here, every message is acted on at once.
_BEATS_A_SECOND = 1250
_LONGEST_BEAT_S = 1.6  # The watchdog takes a gap of over 2 s for time in which nobody looked.
_GATHERING_S = 0.02


class Pace:
    def __init__(self) -> None:
        self.urgent = False  # Something other than a heartbeat has come.
        self._nodes = 0
        self._acted_at = self._cost_s = 0.0

    @property
    def beat_s(self) -> float:
        return 0.0 if self._nodes <= _SMALL else min(max(self._nodes / _BEATS_A_SECOND, _TICK_S), _LONGEST_BEAT_S)

    @property
    def gathering_s(self) -> float:
        """Waking for each message costs more than reading it."""
        return _GATHERING_S if self.beat_s else 0.0

    def wait_s(self, now: float) -> float:
        return max(0.0, min(self._due_at - now, _TICK_S)) if self.beat_s else _TICK_S

    def is_due(self, now: float, nodes: int) -> bool:
        self._nodes = nodes
        return not self.beat_s or now >= self._due_at

    def acted(self, started: float, now: float) -> None:
        self._acted_at, self._cost_s, self.urgent = now, now - started, False

    @property
    def _due_at(self) -> float:
        gap_s = 2 * self._cost_s if self.urgent else max(10 * self._cost_s, _TICK_S)
        return self._acted_at + min(gap_s, _TICK_S if self.urgent else self.beat_s)
