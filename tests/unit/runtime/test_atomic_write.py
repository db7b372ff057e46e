"""The one writer that replaces a file whole or not at all."""

import errno
import os
import stat

import pytest

from flightrec.runtime import write_atomically


def test_a_reader_that_has_opened_the_old_file_still_reads_all_of_it(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")

    with path.open("rb") as reader:
        write_atomically(path, b"new")
        assert reader.read() == b"old"

    assert path.read_bytes() == b"new"
    assert os.listdir(tmp_path) == ["file"]


def test_a_file_is_private_unless_a_mode_is_given(tmp_path):
    umask = os.umask(0o022)
    try:
        write_atomically(tmp_path / "private", b"secret")
        write_atomically(tmp_path / "shared", b"report", mode=0o666)
    finally:
        os.umask(umask)

    assert stat.S_IMODE((tmp_path / "private").stat().st_mode) == 0o600
    assert stat.S_IMODE((tmp_path / "shared").stat().st_mode) == 0o644


def test_a_write_that_fails_leaves_the_old_file_and_no_draft(tmp_path, monkeypatch):
    def refuse(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "file"
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", refuse)

    with pytest.raises(OSError, match="No space"):
        write_atomically(path, b"new", sync=True)

    assert path.read_bytes() == b"old"
    assert os.listdir(tmp_path) == ["file"]
