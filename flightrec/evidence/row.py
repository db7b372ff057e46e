"""A row of `flightrec top`."""

from flightrec.evidence.records import Record


class Row(Record, frozen=True):
    """Ranks that are all doing the same thing."""

    ranks: tuple[int, ...]
    hosts: tuple[str, ...]
    state: str
    call: str = ""
    waiting_s: float = 0.0
    lag: int = 0  # How many collectives they are behind the furthest member of a group.
    straggler: bool = False
    step: int | None = None
    phase: str = ""
