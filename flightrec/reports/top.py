"""The screen of `flightrec top`: a line about the job, and then a table of its ranks."""

from collections.abc import Iterator, Sequence

from flightrec.evidence.ranges import format_ranks
from flightrec.evidence.row import Row
from flightrec.reports.lines import Line
from flightrec.runtime import printable
from flightrec.transport import StatusReply

_TITLES = ("RANKS", "HOSTS", "STATE", "LAST COLLECTIVE", "WAITING", "LAG", "STEP", "NOTE")
_NO_VALUE = "-"
_SHORTEST_STALL_S = 1

_STATE_STYLES = {"running": "", "waiting": "yellow", "in one call": "yellow"}
_TROUBLE_STYLE = "bold red"
_STRAGGLER_STYLE = "magenta"

_COLUMN_GAP = 2
# No cell is ever wrapped or cut here. The command cuts whole lines to fit its terminal.
_UNLIMITED_WIDTH = 1 << 30


def top_screen(status: StatusReply) -> Iterator[Line]:
    """Yields the lines of one screen."""
    yield [(status.job, "bold"), (f": {_describe_job(status)}", "")]
    if status.headline:
        yield [(status.headline, _TROUBLE_STYLE)]

    cells = [_cells(row) for row in status.rows]
    titles, *row_texts = _align_columns([_TITLES, *cells])
    yield [(titles, "bold")]
    for row, text in zip(status.rows, row_texts, strict=True):
        yield [(text, _style(row))]


def _describe_job(status: StatusReply) -> str:
    rank_count = sum(len(row.ranks) for row in status.rows)
    if rank_count == 0:
        return "no ranks so far"
    if status.stalled_s >= _SHORTEST_STALL_S:
        return f"{rank_count} ranks, nothing has moved for {status.stalled_s:.0f} s"
    return f"{rank_count} ranks, moving"


def _align_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Returns one line of text for each row of cells."""
    # The daemons import this module too, and never draw a table.
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table.grid(padding=(0, _COLUMN_GAP, 0, 0))
    for cells in rows:
        # rich would read a bare string as markup.
        texts = [Text(printable(cell), no_wrap=True) for cell in cells]
        grid.add_row(*texts)

    console = Console()
    options = console.options.update_width(_UNLIMITED_WIDTH)
    pieces = [segment.text for segment in console.render(grid, options)]
    return "".join(pieces).splitlines()


def _style(row: Row) -> str:
    if row.straggler:
        return _STRAGGLER_STYLE
    return _STATE_STYLES.get(row.state, _TROUBLE_STYLE)


def _cells(row: Row) -> tuple[str, ...]:
    waiting = f"{row.waiting_s:.0f} s" if row.waiting_s else _NO_VALUE
    step = _NO_VALUE if row.step is None else str(row.step)
    return (
        format_ranks(row.ranks),
        _describe_hosts(row.hosts),
        row.state,
        row.call or _NO_VALUE,
        waiting,
        str(row.lag),
        step,
        _note(row),
    )


def _describe_hosts(hosts: Sequence[str]) -> str:
    first, *others = hosts
    if others:
        return f"{first} +{len(others)}"
    return first


def _note(row: Row) -> str:
    notes = []
    if row.straggler:
        notes.append("straggler")
    if row.phase:
        notes.append(f"phase {row.phase}")
    return ", ".join(notes)
