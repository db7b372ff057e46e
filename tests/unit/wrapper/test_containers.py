"""Which folders are lost with a container, as the table of mounts shows it."""

import os
from pathlib import Path

import pytest

from flightrec.wrapper import containers, default_out, is_lost_with_container

HOST_ROOT = "1 0 8:1 / / rw - ext4 /dev/sda1 rw"
DOCKER_ROOT = "1 0 0:50 / / rw - overlay overlay rw"
ENROOT_ROOT = "1 0 8:1 /var/lib/enroot/image / rw - ext4 /dev/sda1 rw"


def mount(point, kind):
    return f"2 1 0:60 / {point} rw shared:1 - {kind} source rw"


@pytest.fixture
def set_mounts(monkeypatch):
    """A function that takes the lines of /proc/self/mountinfo."""
    for variable in list(os.environ):
        monkeypatch.delenv(variable)

    def set_lines(*lines):
        mounts = containers._parse_mounts("\n".join(lines))
        monkeypatch.setattr(containers, "_read_mounts", lambda: mounts)

    return set_lines


@pytest.mark.parametrize(
    ("lines", "is_lost"),
    [
        ([HOST_ROOT], False),
        ([HOST_ROOT, mount(r"/my\040data", "tmpfs")], False),
        ([DOCKER_ROOT], True),
        ([ENROOT_ROOT], True),
        ([DOCKER_ROOT, mount(r"/my\040data", "nfs")], False),
        ([DOCKER_ROOT, mount(r"/my\040data", "nfs"), mount(r"/my\040data", "tmpfs")], True),
        ([], False),
    ],
)
def test_only_a_containers_own_files_are_lost(set_mounts, lines, is_lost):
    set_mounts(*lines)

    assert is_lost_with_container(Path("/my data/out")) == is_lost


def test_in_a_container_incidents_go_to_the_folder_that_the_job_was_submitted_from(set_mounts, monkeypatch, tmp_path):
    monkeypatch.chdir("/")
    monkeypatch.setenv("SLURM_SUBMIT_DIR", str(tmp_path))

    set_mounts(DOCKER_ROOT, mount(tmp_path, "nfs"))
    assert default_out() == tmp_path / "flightrec-out"

    set_mounts(HOST_ROOT, mount(tmp_path, "nfs"))
    assert default_out() == Path("flightrec-out")
