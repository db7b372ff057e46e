"""A row of `flightrec top`."""

from flightrec.evidence.records import Record


class Row(Record, frozen=True):
    """Ranks that are doing the same."""

    ranks: tuple[int, ...]
    hosts: tuple[str, ...]
    state: str
    call: str = ""
    waiting_s: float = 0.0
    lag: int = 0  # Collectives behind the furthest member of a group.
    straggler: bool = False
    step: int | None = None
    phase: str = ""
