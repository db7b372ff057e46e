"""The one line that says how many ranks are recorded."""

from collections.abc import Mapping

from flightrec.evidence.ranges import name_ranks, sentence
from flightrec.evidence.records import Process
from flightrec.progress import expected_ranks

_PATIENCE_S = 10.0
_HOOKS = "Keep flightrec's entry on PYTHONPATH, and start Python without -I, -E or -S."
_IMAGE = "If the ranks start in a container, install flightrec in its image and put `flightrec run` inside it."
_FASTER = "for a faster tap, run `flightrec doctor` once in the job's environment, while no job is running."
_NODES = "Run every node under flightrec, with one --job and a shared --out, or with --collector."


class RollCall:
    def __init__(self, timeout_s: float | None) -> None:
        self.said = False
        self._formed_at: float | None = None
        self._warn_after_s: float | None = min(max(timeout_s or 30.0, 5.0), 30.0)

    def line(self, ranks: Mapping[int, Process], unrecorded: int, now: float, *, last_chance: bool) -> str | None:
        """The line, once: when every rank has appeared, or when the rest are not going to."""
        if self.said:
            return None
        recorded = sum(
            process.ring is not None or process.still_s is not None or process.marks > 0 for process in ranks.values()
        )
        expected = expected_ranks(ranks).union(*(_fellow_replicas(p) for p in ranks.values() if p.replica))
        total = max(len(ranks) + unrecorded, len(expected))
        settled = all(_is_settled(process) for process in ranks.values())
        if self._formed_at is None and (unrecorded or any(map(_has_joined, ranks.values()))):
            self._formed_at = now
        patient = self._formed_at is None or now - self._formed_at < _PATIENCE_S
        if patient and not last_chance and not (settled and 0 < total == len(ranks)):
            return None
        self.said = True
        if not total:
            return f"recording 0 ranks: no process made a torch.distributed group that flightrec could see. {_IMAGE}"
        line = f"recording {recorded} of {total} ranks"
        if unrecorded:
            return f"{line}. {_HOOKS} {_IMAGE}"
        unseen = expected - ranks.keys() if self._formed_at is not None else ()
        return f"{line}. {sentence(name_ranks(unseen, 'is', 'are'))} not seen. {_NODES}" if unseen else line

    @staticmethod
    def advice(ranks: Mapping[int, Process]) -> str | None:
        return _FASTER if any(process.ring and process.ring.slow_tap for process in ranks.values()) else None

    def warning(self, running_s: float, *, reached: bool) -> str | None:
        """A job may run for days before it ends, and that is too late to learn that nothing was recorded."""
        if self.said or reached or self._warn_after_s is None or running_s < self._warn_after_s:
            return None
        self._warn_after_s = None
        return f"warning: no ranks are recorded so far: the hooks have reached no Python process. {_IMAGE}"


def _fellow_replicas(process: Process) -> set[int]:
    channels = process.ring.channels if process.ring and process.replica else ()
    return {rank for channel in channels for rank in channel.group.ranks()}


def _is_untapped(process: Process) -> bool:
    """One that is alone may yet turn out to be a launcher."""
    return process.still_s is not None and not process.replica and process.world_size != 1


def _is_settled(process: Process) -> bool:
    """Replicas are counted at their first quorum."""
    return process.ring is not None or _is_untapped(process)


def _has_joined(process: Process) -> bool:
    """Then every other rank has started too."""
    channels = process.ring.channels if process.ring else ()
    return _is_untapped(process) or any(channel.completed or not channel.group.is_start_up for channel in channels)
