"""What reaches a terminal or a log."""

import io
from pathlib import Path

import pytest
from evidence_builder import at, capture, counter, group, rank

from flightrec.analysis import analyze
from flightrec.evidence.records import Frame
from flightrec.evidence.row import Row
from flightrec.reports import full_report, show, terminal_report, top_screen
from flightrec.transport import StatusReply

ESCAPE = "\x1b"


class Log(io.TextIOWrapper):
    def __init__(self):
        super().__init__(io.BytesIO(), encoding="utf-8")


class Screen(Log):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def colour_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    for name in ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)


def hang(culprit_frames=None):
    world = group(range(4))
    culprit = rank(0, counter(world, 6, 6), frames=culprit_frames)
    waiters = [rank(number, counter(world, 7, 6)) for number in (1, 2, 3)]
    return capture(culprit, *waiters)


def shown_on(stream, lines):
    show(lines, stream)
    return stream.buffer.getvalue().decode()


def summary_of(evidence):
    return terminal_report(analyze(evidence, "confirmed"), Path("report.txt"))


def test_a_terminal_gets_colour():
    assert f"{ESCAPE}[" in shown_on(Screen(), summary_of(hang()))


@pytest.mark.parametrize(("name", "value"), [("NO_COLOR", "1"), ("TERM", "dumb")])
def test_a_terminal_that_declines_colour_gets_what_a_log_gets(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    lines = summary_of(hang())

    text = shown_on(Screen(), lines)

    assert ESCAPE not in text
    assert text == shown_on(Log(), lines)


def test_a_log_stays_plain_where_the_job_forces_colour(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")

    assert ESCAPE not in shown_on(Log(), summary_of(hang()))


def test_a_jobs_text_stays_text():
    evidence = hang((Frame("[/bold]", "/job/a\n.py", 1, source="\x1b]0;title\x07"),))

    on_screen = shown_on(Screen(), summary_of(evidence))
    in_the_file = full_report("job", analyze(evidence, "confirmed"), evidence)

    for text in (on_screen, in_the_file):
        assert "[/bold]" in text
        assert r"a\n.py" in text
        assert r"\x1b]0;title\x07" in text


def test_many_different_laggards_still_fit_a_screen():
    world = group(range(64))
    ranks = []
    for number in range(0, 64, 2):
        ranks.append(rank(number, counter(world, 6, 6), size=64, frames=at(number) * 9))
        ranks.append(rank(number + 1, counter(world, 7, 6), size=64))

    text = shown_on(Screen(), summary_of(capture(*ranks)))

    assert len(text.splitlines()) <= 24


def test_the_table_of_top_has_aligned_columns_whatever_the_terminals_width(monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    behind = Row((5,), ("node02",), "behind", "all_reduce #811", lag=1, step=407, phase="[/bold] :smile:\n")
    waiting = Row((0, 1, 2, 3, 4, 6, 7), ("node01", "node02"), "waiting", "all_reduce #812", waiting_s=6.0)

    text = shown_on(Log(), top_screen(StatusReply("job-81", (behind, waiting), 6.0, "")))

    assert text.splitlines() == [
        "job-81: 8 ranks, nothing has moved for 6 s",
        "RANKS    HOSTS      STATE    LAST COLLECTIVE  WAITING  LAG  STEP  NOTE",
        r"5        node02     behind   all_reduce #811  -        1    407   phase [/bold] :smile:\n",
        "0-4,6-7  node01 +1  waiting  all_reduce #812  6 s      0    -",
    ]
