"""`flightrec analyze` opens a stored incident from anywhere, changes nothing in it, and refuses a bad one clearly."""

import json
import shutil

import pytest
from harness import FIXTURES, assert_refused


@pytest.fixture
def incident(tmp_path):
    folder = tmp_path / "out" / "job" / "incident-001"
    shutil.copytree(FIXTURES / "format-1" / "hang", folder)
    return folder


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def remove(path):
    path.unlink()


def cut_short(path):
    path.write_bytes(path.read_bytes()[:50])


def fill_with_binary(path):
    path.write_bytes(b"\xff\0")


def give_a_wrong_shape(path):
    path.write_text('{"format": 1, "part": 3}')


@pytest.mark.parametrize("path", ["out", "out/job", "out/job/incident-001", "out/job/incident-001/verdict.json"])
def test_analyze_finds_the_incident_and_leads_with_the_answer(run_analyze, incident, path):
    before = contents(incident)

    result = run_analyze(path)

    assert result.returncode == 0
    assert result.stderr == ""
    assert result.stdout.startswith("flightrec: HANG. Rank 2 is blocked reading from")
    assert contents(incident) == before


@pytest.mark.parametrize("name", ["incident.json", "evidence-001.json", "evidence-002.json"])
@pytest.mark.parametrize("damage", [remove, cut_short, fill_with_binary, give_a_wrong_shape])
def test_a_damaged_incident_gets_one_message_and_is_left_alone(run_analyze, incident, name, damage):
    damage(incident / name)
    before = contents(incident)

    assert_refused(run_analyze(incident), "damaged", name)
    assert contents(incident) == before


@pytest.mark.parametrize(
    ("name", "field"),
    [
        ("incident.json", "format"),
        ("evidence-001.json", "format"),
        ("verdict.json", "schema"),
    ],
)
def test_a_newer_incident_asks_for_an_upgrade(run_analyze, incident, name, field):
    (incident / name).write_text(json.dumps({field: 99}))

    assert_refused(run_analyze(incident), "newer", "Upgrade")


def test_a_manifest_cannot_point_outside_its_folder(run_analyze, incident):
    path = incident / "incident.json"
    manifest = json.loads(path.read_text())
    manifest["evidence"] = ["../other.json"]
    path.write_text(json.dumps(manifest))

    assert_refused(run_analyze(incident), "not evidence")
