"""Markdown, traces and redaction."""

import itertools
import json
import shutil

import pytest
from evidence_builder import laggard_among
from harness import FIXTURES, assert_refused
from made_files import CANCELLED, LOGS, each, torchrun_ends
from markdown_it import MarkdownIt

from flightrec.analysis.pipeline import analyze
from flightrec.inputs.paths import evidence_at
from flightrec.reports.redaction import redacted
from flightrec.reports.trace import trace

HANG = FIXTURES / "format-1" / "hang"


def test_markdown_has_the_verdict_and_the_jobs_text_is_no_markup(lab):
    text = "``` <b>x</b> [a](http://a.test) **y** @someone \x1b]0;title\x07"
    result = lab.flightrec("analyze", lab.write("log", each([1], f"ValueError: {text}")), "--markdown")
    page = MarkdownIt().render(result.stdout)

    assert "<strong>flightrec: CRASH.</strong> Rank 1 raised ValueError at train.py:12: ``` &lt;b&gt;x" in page
    assert not any(markup in page for markup in ("<b>", "<a ", "<strong>y", "\x1b", "\x07"))
    assert page.count("<pre>") == 1
    assert "@someone" not in page.partition("<pre>")[0]


def test_a_trace_has_each_ranks_calls_in_a_row_and_the_open_ones_marked(lab):
    verdict = json.loads(lab.flightrec("analyze", HANG, "--json", "--trace", "trace.json").stdout)
    events = json.loads((lab.folder / "trace.json").read_text())["traceEvents"]
    calls = [event for event in events if event["ph"] == "X"]
    (waiting,) = verdict["waiting"]

    assert {(c["pid"] - 1, c["args"]["seq"]) for c in calls if c["args"]["open"]} == {
        (rank, waiting["seq"]) for rank in waiting["ranks"]
    }
    for one, after in itertools.pairwise(calls):
        assert one["tid"] != after["tid"] or 0 <= one["ts"] <= one["ts"] + one["dur"] <= after["ts"]


def test_calls_without_times_are_traced_in_their_order():
    events = json.loads(trace(laggard_among(3)))["traceEvents"]
    last = sorted((e for e in events if e["ph"] == "X" and e["pid"] == 1), key=lambda event: event["ts"])

    assert [event["args"]["seq"] for event in last] == list(range(1, 13))


@pytest.mark.parametrize("form", [[], ["--json"], ["--markdown"]])
def test_redaction_leaves_no_user_host_or_home_in_any_output(lab, form):
    error = "OSError: no /scratch/annika/data on 198.18.0.2, says http://store.corp.test/x"
    log = (each([1], error) + torchrun_ends(4, 1, 1)).replace("/job/", "/home/annika/job/")
    path = lab.write("log", log + CANCELLED.format("10:20:00", "TIME LIMIT"))

    def output(*flags):
        result = lab.flightrec("analyze", path, "--html", "page", "--trace", "trace", *form, *flags)
        return result.stdout + (lab.folder / "page").read_text() + (lab.folder / "trace").read_text()

    private, plain, clean = ("annika", "gpu7", "198.18.0.2", "corp"), output(), output("--redact")
    assert [word for word in private if word in plain] == list(private)
    assert [word for word in private if word in clean] == []
    assert "Rank 1 raised OSError at train.py:12" in clean


def test_redaction_leaves_ordinary_words_and_versions(lab):
    log = each([1], "OSError: bad data in /scratch/data/x with torch 2.4.0.1 at 10:14:00 on 2001:db8::7")
    summary = lab.flightrec("analyze", lab.write("log", log.replace("/job/", "/home/train/")), "--redact").stdout

    assert "at train.py:12: bad data in ~/x with torch 2.4.0.1 at 10:14:00 on host-1." in summary


def test_evidence_is_never_written_over_but_an_earlier_report_is(lab):
    shutil.copytree(HANG, lab.folder / "out/incident-001")

    assert_refused(lab.flightrec("analyze", "out", "--trace", "out/incident-001/evidence-001.json"), "is an input")
    assert_refused(lab.flightrec("analyze", "out", "--trace", "x", "--html", "x"), "one file")
    assert [lab.flightrec("analyze", "out", "--html", "out/page").returncode for _ in range(2)] == [0, 0]


def test_redaction_changes_no_verdict(lab):
    def gist(capture):
        verdict = analyze(capture, "confirmed")
        return verdict.kind, verdict.cause, [culprit.rank for culprit in verdict.culprits]

    paths = [HANG, HANG.with_name("crash"), *(lab.write(f"{n}", log[3]) for n, log in enumerate(LOGS.values()))]
    for capture in (evidence_at([path]).capture for path in paths):
        assert gist(capture) == gist(redacted(capture))


@pytest.mark.parametrize(("target", "words"), [("log", "is an input"), ("no/page", "does not exist"), (".", "folder")])
def test_a_file_that_cannot_be_written_is_refused_and_the_input_is_kept(lab, target, words):
    log = lab.write("log", LOGS["killed"][3])

    assert_refused(lab.flightrec("analyze", "log", "--html", target), words)
    assert log.read_text() == LOGS["killed"][3]
