"""Stored incidents: written whole, read anywhere, and refused clearly."""

import io
import json
import os
import shutil
from pathlib import Path

import pytest
from evidence_builder import at, capture, counter, group, rank
from harness import FIXTURES, assert_refused
from hypothesis import given
from hypothesis import strategies as st

from flightrec import storage, transport
from flightrec.analysis.pipeline import analyze
from flightrec.evidence.records import Frame
from flightrec.reports.lines import show
from flightrec.reports.terminal import summary
from flightrec.reports.text import full_report
from flightrec.runtime.folder import Job

WORLD = group(range(4))


def hang(frames=None):
    return capture(rank(0, counter(WORLD, 6, 6), frames=frames), *(rank(r, counter(WORLD, 7, 6)) for r in (1, 2, 3)))


def store(folder):
    return storage.create(
        folder,
        storage.Incident("job", "confirmed", (hang(),)),
        analyze(hang(), "confirmed"),
        {"report.txt": ""},
    )


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def incident(lab):
    return Path(shutil.copytree(FIXTURES / "format-1" / "hang", lab.folder / "out" / "job" / "incident-001"))


@pytest.mark.parametrize(
    "sample", sorted(FIXTURES.glob("format-*/*")), ids=lambda path: f"{path.parent.name}-{path.name}"
)
def test_a_sample_of_every_format_opens_with_its_verdict(lab, sample):
    stored = json.loads((sample / "verdict.json").read_text())
    verdict = json.loads(lab.flightrec("analyze", "--json", sample).stdout)

    for field in ("schema", "kind", "cause", "state", "attempt"):
        assert verdict[field] == stored[field]
    for field, keys in (("culprits", ("rank", "host", "pid", "site")), ("waiting", ("ranks", "group", "seq", "op"))):
        assert [[e[key] for key in keys] for e in verdict[field]] == [[e[key] for key in keys] for e in stored[field]]


@pytest.mark.parametrize("path", ["out", "out/job", "out/job/incident-001", "out/job/incident-001/verdict.json"])
def test_analyze_finds_the_incident_and_leads_with_the_answer(lab, incident, path):
    before = contents(incident)
    result = lab.flightrec("analyze", path)

    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("flightrec: HANG. Rank 2 is blocked reading from")
    assert contents(incident) == before


@pytest.mark.parametrize("name", ["incident.json", "evidence-001.json", "evidence-002.json"])
@pytest.mark.parametrize(
    "damage",
    [
        Path.unlink,
        lambda path: path.write_bytes(path.read_bytes()[:50]),
        lambda path: path.write_bytes(b"\xff\0"),
        lambda path: path.write_text('{"format": 1, "part": 3}'),
    ],
)
def test_a_damaged_incident_gets_one_message_and_is_left_alone(lab, incident, name, damage):
    damage(incident / name)
    before = contents(incident)

    assert_refused(lab.flightrec("analyze", incident), "damaged", name)
    assert contents(incident) == before


@pytest.mark.parametrize(
    ("name", "field"), [("incident.json", "format"), ("evidence-001.json", "format"), ("verdict.json", "schema")]
)
def test_a_newer_incident_asks_for_an_upgrade(lab, incident, name, field):
    (incident / name).write_text(json.dumps({field: 99}))

    assert_refused(lab.flightrec("analyze", incident), "newer", "Upgrade")


def test_a_manifest_cannot_point_outside_its_folder(lab, incident):
    manifest = json.loads((incident / "incident.json").read_text())
    (incident / "incident.json").write_text(json.dumps({**manifest, "evidence": ["../other.json"]}))

    assert_refused(lab.flightrec("analyze", incident), "not evidence")


def test_numbers_go_on_past_pauses(tmp_path):
    storage.demote(store(tmp_path))

    assert store(tmp_path).name == "incident-002"
    assert storage.load(tmp_path / "pause-001").latest() == hang()


@pytest.mark.parametrize("failing_write", range(4))
def test_a_write_that_fails_leaves_no_incident(tmp_path, monkeypatch, failing_write):
    writes = iter(range(4))

    def fsync(_):
        assert not list(tmp_path.glob("incident-*"))
        if next(writes) == failing_write:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match="No space"):
        store(tmp_path)
    assert list(tmp_path.iterdir()) == []


class Screen(io.TextIOWrapper):
    def __init__(self):
        super().__init__(io.BytesIO(), encoding="utf-8")

    def isatty(self):
        return True


def on_screen(evidence):
    screen = Screen()
    show(summary(analyze(evidence, "confirmed"), Path("report.txt")), screen)
    return screen.buffer.getvalue().decode()


def test_a_terminal_gets_colour_unless_it_is_declined(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b[" in on_screen(hang())
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b" not in on_screen(hang())


def test_a_jobs_text_stays_text(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    evidence = hang((Frame("[/bold]", "/job/a\n.py", 1, source="\x1b]0;title\x07"),))

    for text in (on_screen(evidence), full_report("job", analyze(evidence, "confirmed"), evidence)):
        assert "[/bold]" in text
        assert r"a\n.py" in text
        assert r"\x1b]0;title\x07" in text


def test_many_different_laggards_still_fit_a_screen():
    world = group(range(64))
    ranks = [rank(r, counter(world, 6 + r % 2, 6), size=64, frames=None if r % 2 else at(r) * 9) for r in range(64)]

    assert len(on_screen(capture(*ranks)).splitlines()) <= 24


@given(st.binary(max_size=64), st.integers(0, 400))
def test_a_mangled_message_is_dropped_or_valid(noise, position):
    frame = transport.encode(
        transport.Heartbeat("id", "node", Job("job", b"/", None, "report", 1), hang().processes[:1])
    )

    assert isinstance(transport.decode(frame[:position] + noise + frame[position:]), transport.Heartbeat | None)
