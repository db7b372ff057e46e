"""An incident appears whole or not at all, and its evidence outlasts whatever fails afterwards."""

import errno
import itertools
import os

import pytest
from evidence_builder import laggard_among

from flightrec import storage
from flightrec.evidence.records import LateStacks, Supplement
from flightrec.evidence.verdict import Verdict

HANG = laggard_among(4)
INCIDENT = storage.Incident("job", "confirmed", (HANG,))
VERDICT = Verdict(
    kind="hang", cause="blocked", confidence="high", state="confirmed", attempt=0, summary="", stalled_s=5
)
REPORTS = {"report.txt": ""}

# A new incident takes five writes. These two save the evidence and the manifest that lists it.
EVIDENCE_WRITES = [0, 1]
# These save the manifest again, the report and the verdict.
LATER_WRITES = [2, 3, 4]


def store(job_folder, incident=INCIDENT, kind="incident"):
    return storage.create(job_folder, incident, VERDICT, REPORTS, kind)


def fill_the_disk_at(failing_write, job_folder, monkeypatch):
    """Makes one write fail, and checks at each write that no incident can be seen yet."""
    writes = itertools.count()

    def fsync(descriptor):
        assert not list(job_folder.glob("incident-*"))
        if next(writes) == failing_write:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)


@pytest.fixture(autouse=True)
def quick_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


def test_numbers_go_on_past_pauses(tmp_path):
    storage.rename_to_pause(store(tmp_path))

    assert store(tmp_path).name == "incident-002"
    assert storage.load(tmp_path / "pause-001").latest() == HANG


def test_parts_are_numbered_apart_from_incidents(tmp_path):
    store(tmp_path)

    assert store(tmp_path, kind="part").name == "part-001"
    assert store(tmp_path).name == "incident-002"


def test_the_thousandth_incident_comes_after_the_one_before(tmp_path):
    (tmp_path / "incident-999").mkdir()
    store(tmp_path)

    names = [folder.name for folder in storage.numbered_folders(tmp_path, "incident")]

    assert names == ["incident-999", "incident-1000"]


@pytest.mark.parametrize("failing_write", EVIDENCE_WRITES)
def test_evidence_that_cannot_be_written_leaves_no_incident(tmp_path, monkeypatch, failing_write):
    fill_the_disk_at(failing_write, tmp_path, monkeypatch)

    with pytest.raises(OSError, match="No space"):
        store(tmp_path)

    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("failing_write", LATER_WRITES)
def test_a_disk_with_room_for_only_the_evidence_gets_that(tmp_path, monkeypatch, capfd, failing_write):
    fill_the_disk_at(failing_write, tmp_path, monkeypatch)

    folder = store(tmp_path)

    assert list(tmp_path.iterdir()) == [folder]
    assert storage.load(folder) == INCIDENT
    assert not (folder / "verdict.json").exists()
    assert not list(folder.glob(".*"))
    assert "the evidence is saved, but not its reports: No space" in capfd.readouterr().err


def test_a_large_capture_is_packed_and_comes_back_equal(tmp_path):
    incident = storage.Incident("job", "confirmed", (laggard_among(257),))

    folder = store(tmp_path, incident)

    assert '"packed"' in (folder / "evidence-001.json").read_text()
    assert storage.load(folder) == incident


def test_a_supplement_is_a_new_file_and_joins_the_capture_before_it(tmp_path):
    folder = store(tmp_path)
    first_file = (folder / "evidence-001.json").stat().st_ino
    supplement = Supplement((LateStacks(HANG.processes[0].id, notes=("gdb is missing",)),))

    storage.update(folder, storage.Incident("job", "confirmed", (HANG, supplement)), VERDICT, REPORTS)

    assert (folder / "evidence-001.json").stat().st_ino == first_file
    assert storage.load(folder).latest().processes[0].notes == ("gdb is missing",)


def test_a_newer_capture_does_not_get_an_older_ones_supplement():
    supplement = Supplement((LateStacks(HANG.processes[0].id, notes=("gdb is missing",)),))

    incident = storage.Incident("job", "confirmed", (HANG, supplement, HANG))

    assert incident.latest() == HANG


def test_evidence_that_is_saved_first_stays_if_the_analysis_raises(tmp_path):
    with pytest.raises(RuntimeError), storage.saved_first(tmp_path, INCIDENT):
        raise RuntimeError

    (folder,) = tmp_path.glob(f"{storage.UNANALYSED_PREFIX}*")
    assert storage.load(folder) == INCIDENT


def test_evidence_that_is_saved_first_becomes_the_incident(tmp_path):
    with storage.saved_first(tmp_path, INCIDENT):
        folder = store(tmp_path)

    assert list(tmp_path.iterdir()) == [folder]


def test_evidence_that_turns_out_to_be_no_incident_leaves_no_folder(tmp_path):
    with storage.saved_first(tmp_path / "out" / "job", INCIDENT):
        assert (tmp_path / "out" / "job").exists()

    assert list(tmp_path.iterdir()) == []
