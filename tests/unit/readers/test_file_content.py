"""Compressed, damaged and foreign files, and the progress of reading them."""

import gzip
import os
import pty

import pytest
from log_lines import STEPS, timeouts

from flightrec.inputs.progress_bar import show_progress
from flightrec.readers import read_files

LOG = (STEPS + timeouts([0, 1, 3])).encode()


@pytest.mark.parametrize(("name", "content"), [("log.txt", gzip.compress(LOG)), ("log.gz", LOG)], ids=["gzip", "plain"])
def test_a_files_name_does_not_decide_whether_it_is_unpacked(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)

    reading = read_files([tmp_path / name])

    assert reading.skipped == []
    assert [process.rank for process in reading.capture.processes] == [0, 1, 3]


def test_the_start_of_a_cut_gzip_file_is_read_and_the_damage_is_named(tmp_path):
    more_lines = "".join(f"loading shard {number}\n" for number in range(3000))
    (tmp_path / "log").write_bytes(gzip.compress(LOG + more_lines.encode())[:-100])

    reading = read_files([tmp_path / "log"])

    assert reading.skipped == [f"{tmp_path / 'log'} is a damaged compressed file, so only its start was read"]
    assert [process.rank for process in reading.capture.processes] == [0, 1, 3]


def test_a_large_binary_file_is_refused_by_its_start(tmp_path):
    with (tmp_path / "core").open("wb") as file:
        file.write(b"\x7fELF")
        file.truncate(64 << 20)
    sizes_read = []

    reading = read_files([tmp_path / "core"], sizes_read.append)

    assert reading.capture is None
    assert reading.skipped[0].endswith("it is not text")
    assert sum(sizes_read) < 2 << 20


def test_progress_shows_on_a_terminal(monkeypatch):
    ours, theirs = pty.openpty()
    with open(ours, "rb") as screen, open(theirs, "w") as terminal:
        monkeypatch.setattr("sys.stderr", terminal)
        monkeypatch.setattr("flightrec.inputs.progress_bar._AFTER_S", -1)

        with show_progress(8 << 20) as advance:
            advance(3 << 20)

        assert b"read 3 of 8 MB" in os.read(screen.fileno(), 99)
