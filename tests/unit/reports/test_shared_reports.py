"""The forms that are made for sharing: Markdown, traces, and the files that `flightrec analyze` writes."""

import itertools
import json
import shutil

import pytest
from evidence_builder import laggard_among
from harness import FIXTURES, assert_refused
from made_files import LOGS, each
from markdown_it import MarkdownIt

from flightrec import reports

HANG = FIXTURES / "format-1" / "hang"


def slices_in(trace):
    events = json.loads(trace)["traceEvents"]
    return [event for event in events if event["ph"] == "X"]


def rank_of(event):
    return event["pid"] - 1


def test_markdown_has_the_verdict_and_the_jobs_text_is_no_markup(lab, run_analyze):
    text = "``` <b>x</b> [a](http://a.test) **y** @someone \x1b]0;title\x07"
    log = lab.write("log", each([1], f"ValueError: {text}"))

    page = MarkdownIt().render(run_analyze(log, "--markdown").stdout)

    assert "<strong>flightrec: CRASH.</strong> Rank 1 raised ValueError at train.py:12: ``` &lt;b&gt;x" in page
    for markup in ("<b>", "<a ", "<strong>y", "\x1b", "\x07"):
        assert markup not in page
    assert page.count("<pre>") == 1
    outside_the_code, _, _ = page.partition("<pre>")
    assert "@someone" not in outside_the_code


def test_a_trace_has_each_ranks_calls_in_a_row_and_the_open_ones_marked(run_analyze, tmp_path):
    verdict = json.loads(run_analyze(HANG, "--json", "--trace", "trace.json").stdout)
    calls = slices_in((tmp_path / "trace.json").read_text())

    (waiting,) = verdict["waiting"]
    open_calls = {(rank_of(call), call["args"]["seq"]) for call in calls if call["args"]["open"]}
    assert open_calls == {(rank, waiting["seq"]) for rank in waiting["ranks"]}

    for call, next_call in itertools.pairwise(calls):
        if call["tid"] == next_call["tid"]:
            end = call["ts"] + call["dur"]
            assert 0 <= call["ts"] <= end <= next_call["ts"]


def test_calls_without_times_are_traced_in_their_order():
    calls = slices_in(reports.trace(laggard_among(3)))

    calls_of_rank_0 = [call for call in calls if rank_of(call) == 0]
    calls_of_rank_0.sort(key=lambda call: call["ts"])

    assert [call["args"]["seq"] for call in calls_of_rank_0] == list(range(1, 13))


def test_html_is_still_a_function_once_the_pages_modules_are_loaded():
    # Importing a subpackage sets an attribute of its name on the face, which would hide a function of that name.
    reports.preload_page()

    assert callable(reports.html)


def test_evidence_is_never_written_over_but_an_earlier_report_is(run_analyze, tmp_path):
    shutil.copytree(HANG, tmp_path / "out/incident-001")

    assert_refused(run_analyze("out", "--trace", "out/incident-001/evidence-001.json"), "is an input")
    assert_refused(run_analyze("out", "--trace", "x", "--html", "x"), "one file")
    for _ in range(2):
        assert run_analyze("out", "--html", "out/page").returncode == 0


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("log", "is an input"),
        ("no/page", "does not exist"),
        (".", "folder"),
    ],
)
def test_a_file_that_cannot_be_written_is_refused_and_the_input_is_kept(lab, run_analyze, target, words):
    text = LOGS["killed"].text
    log = lab.write("log", text)

    assert_refused(run_analyze("log", "--html", target), words)
    assert log.read_text() == text
