"""An incident in memory: the evidence of one hang or crash, in the order in which it arrived."""

from dataclasses import dataclass

from flightrec.evidence.records import Capture, Supplement, with_supplement
from flightrec.evidence.verdict import State

Part = Capture | Supplement


@dataclass(frozen=True)
class Incident:
    """Everything that the verdict depends on."""

    job: str
    state: State
    parts: tuple[Part, ...]  # Oldest first. At least one is a capture.

    def latest(self) -> Capture:
        """Returns the newest capture, with the supplements that came after it added."""
        supplements: list[Supplement] = []
        for part in reversed(self.parts):
            if isinstance(part, Capture):
                return _with_supplements(part, supplements)
            supplements.insert(0, part)
        raise ValueError("the incident holds no capture")


def _with_supplements(capture: Capture, supplements: list[Supplement]) -> Capture:
    for supplement in supplements:
        capture = with_supplement(capture, supplement)
    return capture
