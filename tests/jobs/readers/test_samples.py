"""Logs and dumps from outside the project, which are kept beside the checkout."""

import json
import re

import pytest
from file_verdicts import assert_quotes_are_from, own_words
from harness import ROOT, verdict_of

DATA = ROOT.parent / "shared" / "data"
# Where the verdict has a word of its own for what a sample expects it to mention.
OWN_WORD_FOR = {"Segmentation fault": "SIGSEGV"}

pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the samples are not beside this checkout")


def sample_logs():
    cases = []
    for answers in sorted(DATA.glob("logs/*/expected.json")):
        for expected in json.loads(answers.read_text()):
            path = answers.parent / expected["file"]
            cases.append(pytest.param(path, expected, id=path.stem))
    return cases


@pytest.mark.parametrize(("path", "expected"), sample_logs())
def test_a_log_gets_its_kind_culprits_and_mentions(path, expected):
    verdict = verdict_of(path)

    ranks = [culprit["rank"] for culprit in verdict["culprits"] if culprit["rank"] is not None]
    assert (verdict["kind"], ranks) == (expected["kind"], expected["culprits"]), verdict["summary"]
    for word in expected["mention"]:
        assert word in json.dumps(verdict)
        assert OWN_WORD_FOR.get(word, word) in own_words(verdict)
    assert verdict["quotes"]
    assert_quotes_are_from(verdict, path.read_bytes().decode(errors="replace"), length=12)


@pytest.mark.parametrize("folder", sorted(DATA.glob("fr-dumps/*_*/")), ids=lambda folder: folder.name)
def test_dumps_name_exactly_the_injected_ranks(folder):
    injections = (folder / "fault_injection.log").read_text()
    injected = [int(rank) for rank in re.findall(r"^Rank (\d+)", injections, re.MULTILINE)]

    verdict = verdict_of(*folder.glob("_dump_*"))

    assert verdict["kind"] == "hang"
    assert [culprit["rank"] for culprit in verdict["culprits"]] == injected
