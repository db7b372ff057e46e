"""The folder in which a job's hosts find each other."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from flightrec.transport import CollectorClaim, Rendezvous

NODES = 4


@pytest.fixture
def rendezvous(tmp_path):
    return Rendezvous(tmp_path / "out" / "job")


def claim_of(node):
    return CollectorClaim(node=node, host=node, place="place", secret="")


def test_nodes_that_close_it_at_once_leave_no_folder(rendezvous, tmp_path):
    together = threading.Barrier(NODES)

    def close(node):
        together.wait()
        rendezvous.close()

    with ThreadPoolExecutor(NODES) as pool:
        for _ in range(100):
            rendezvous.open()
            rendezvous.beat()
            list(pool.map(close, range(NODES)))
            assert list(tmp_path.iterdir()) == []


def test_one_that_is_opened_while_it_closes_takes_the_folders_with_it(rendezvous, tmp_path, monkeypatch):
    rmdir = Path.rmdir

    def open_and_then_rmdir(folder):
        rendezvous.open()
        rmdir(folder)

    rendezvous.open()
    with monkeypatch.context() as patch:
        patch.setattr(Path, "rmdir", open_and_then_rmdir)
        rendezvous.close()
    assert rendezvous.names()

    rendezvous.close()

    assert list(tmp_path.iterdir()) == []


def test_folders_that_were_there_before_stay(rendezvous, tmp_path):
    (tmp_path / "out").mkdir()

    rendezvous.open()
    rendezvous.close()

    assert list(tmp_path.rglob("*")) == [tmp_path / "out"]


def test_only_one_node_gets_a_number_and_the_highest_number_counts(rendezvous):
    assert rendezvous.latest_claim() == (0, None)

    assert rendezvous.claim(9, claim_of("first"))
    assert not rendezvous.claim(9, claim_of("second"))
    assert rendezvous.latest_claim() == (9, claim_of("first"))

    assert rendezvous.claim(10, claim_of("second"))
    assert rendezvous.latest_claim() == (10, claim_of("second"))


def test_a_folder_that_others_can_read_is_refused(rendezvous):
    rendezvous.open()
    rendezvous.path.chmod(0o750)

    with pytest.raises(PermissionError, match="not private"):
        rendezvous.names()
