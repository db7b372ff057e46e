import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from flightrec.transport.rendezvous import Rendezvous


def test_nodes_that_close_the_board_at_once_leave_no_folder(tmp_path):
    board, together = Rendezvous(tmp_path / "out/job"), threading.Barrier(4)

    def close(_):
        together.wait()
        board.close()

    with ThreadPoolExecutor(4) as pool:
        for _ in range(100):
            board.open()
            board.beat()
            list(pool.map(close, range(4)))
            assert list(tmp_path.iterdir()) == []


def test_a_board_that_is_opened_while_it_closes_takes_the_folders_with_it(tmp_path, monkeypatch):
    board, rmdir = Rendezvous(tmp_path / "out/job"), Path.rmdir
    board.open()
    with monkeypatch.context() as patch:
        patch.setattr(Path, "rmdir", lambda folder: (board.open(), rmdir(folder)))
        board.close()
    assert board.names()

    board.close()

    assert list(tmp_path.iterdir()) == []


def test_folders_that_were_there_before_stay(tmp_path):
    (tmp_path / "out").mkdir()
    board = Rendezvous(tmp_path / "out/job")

    board.open()
    board.close()

    assert list(tmp_path.rglob("*")) == [tmp_path / "out"]
