"""What a rule concludes."""

from dataclasses import dataclass, field

from flightrec.analysis.casualty import Casualty
from flightrec.analysis.rank import Rank
from flightrec.evidence.records import Frame
from flightrec.evidence.verdict import Confidence, Divergence, Kind


@dataclass(frozen=True)
class Behaviour:
    """What one culprit is doing. The verbs follow `rank 3` and `ranks 3-4`."""

    cause: str
    singular: str
    plural: str
    next_step: str
    evidence: str = ""
    at: Rank | None = None  # The child that it comes down to, if it is not the rank itself.
    frames: tuple[Frame, ...] = ()  # Where the fault is, if that is not where the rank is now.


@dataclass(frozen=True)
class Finding:
    cause: str
    summary: str
    confidence: Confidence
    kind: Kind = "hang"
    culprits: dict[int, Behaviour] = field(default_factory=dict)
    nameless: Behaviour | None = None  # A culprit whose rank is not known.
    unnumbered: tuple[tuple[Rank, Behaviour], ...] = ()  # The same, in a hang.
    waiters: tuple[Rank, ...] = ()  # Those that only their stacks show to be waiting.
    casualties: tuple[Casualty, ...] = ()  # The faults that it rests on, the first one first.
    divergence: Divergence | None = None
    evidence: tuple[str, ...] = ()
    next_steps: tuple[str, ...] = ()
