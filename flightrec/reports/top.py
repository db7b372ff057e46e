"""`flightrec top`'s screen."""

from collections.abc import Iterator

from flightrec.evidence.ranges import ranges
from flightrec.evidence.row import Row
from flightrec.reports.lines import Line
from flightrec.runtime import printable
from flightrec.transport import StatusReply

_TITLES = ("RANKS", "HOSTS", "STATE", "LAST COLLECTIVE", "WAITING", "LAG", "STEP", "NOTE")
_STYLES = {"running": "", "waiting": "yellow", "in one call": "yellow"}


def table(snapshot: StatusReply) -> Iterator[Line]:
    count = sum(len(row.ranks) for row in snapshot.rows)
    pace = f"nothing has moved for {snapshot.stalled_s:.0f} s" if snapshot.stalled_s >= 1 else "moving"
    yield [(snapshot.job, "bold"), (f": {count} ranks, {pace}" if count else ": no ranks so far", "")]
    if snapshot.headline:
        yield [(snapshot.headline, "bold red")]
    cells = [_TITLES, *(tuple(map(printable, _cells(row))) for row in snapshot.rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    styles = ["bold", *("magenta" if row.straggler else _STYLES.get(row.state, "bold red") for row in snapshot.rows)]
    for texts, style in zip(cells, styles, strict=True):
        yield [("  ".join(text.ljust(width) for text, width in zip(texts, widths, strict=True)), style)]


def _cells(row: Row) -> tuple[str, ...]:
    hosts = row.hosts[0] + (f" +{len(row.hosts) - 1}" if len(row.hosts) > 1 else "")
    note = ", ".join(filter(None, ("straggler" * row.straggler, row.phase and f"phase {row.phase}")))
    waiting, step = f"{row.waiting_s:.0f} s" if row.waiting_s else "-", "-" if row.step is None else str(row.step)
    return ranges(row.ranks), hosts, row.state, row.call or "-", waiting, str(row.lag), step, note
