"""Decides how soon a daemon that has died is started again."""

# A daemon is started this many times with no delay. After that, the delay doubles with each start.
_IMMEDIATE_STARTS = 4
_MAX_DOUBLINGS = 12

# A daemon that has run for this long was healthy, so its earlier starts do not count against it.
_HEALTHY_RUN_S = 60.0


class RestartSchedule:
    """The starts of one daemon by this process. Times are monotonic seconds."""

    def __init__(self, now: float) -> None:
        self._starts = 0
        self._last_start = now

    def seconds_since_start(self, now: float) -> float:
        """Returns the time since the last start. Before the first, it is the time since the schedule was made."""
        return now - self._last_start

    def allows_start(self, now: float) -> bool:
        if self._starts < _IMMEDIATE_STARTS:
            return True
        delay_s = 2.0 ** min(self._starts, _MAX_DOUBLINGS)
        return self.seconds_since_start(now) > delay_s

    def record_start(self, now: float) -> None:
        # Once starts are delayed, the time since the last one includes the delay, and so is no sign of health.
        was_delayed = self._starts > _IMMEDIATE_STARTS
        if not was_delayed and self.seconds_since_start(now) > _HEALTHY_RUN_S:
            self._starts = 0
        self._starts += 1
        self._last_start = now
