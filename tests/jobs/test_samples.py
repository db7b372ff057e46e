"""Logs and dumps from outside the project, which are kept beside the checkout."""

import json
import re

import pytest
from harness import ROOT, verdict_of

DATA = ROOT.parent / "shared" / "data"
LOGS = [
    (key.parent / case["file"], case)
    for key in sorted(DATA.glob("logs/*/expected.json"))
    for case in json.loads(key.read_text())
]

pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the samples are not beside this checkout")


@pytest.mark.parametrize(("path", "expected"), LOGS, ids=[path.stem for path, _ in LOGS])
def test_a_log_gets_its_kind_culprits_and_mentions(path, expected):
    verdict = verdict_of(path)

    assert verdict["kind"] == expected["kind"], verdict["summary"]
    assert [c["rank"] for c in verdict["culprits"] if c["rank"] is not None] == expected["culprits"], verdict["summary"]
    assert [word for word in expected["mention"] if word not in json.dumps(verdict)] == []
    assert verdict["quotes"]
    lines = path.read_bytes().decode(errors="replace").split("\n")
    assert all(quote["text"][:12] in lines[quote["line"] - 1] for quote in verdict["quotes"])


@pytest.mark.parametrize("folder", sorted(DATA.glob("fr-dumps/*_*/")), ids=lambda folder: folder.name)
def test_dumps_name_exactly_the_injected_ranks(folder):
    injected = re.findall(r"^Rank (\d+)", (folder / "fault_injection.log").read_text(), re.MULTILINE)

    verdict = verdict_of(*folder.glob("_dump_*"))

    assert (verdict["kind"], [culprit["rank"] for culprit in verdict["culprits"]]) == ("hang", list(map(int, injected)))
