"""How the processes of a node come to share one runtime folder."""

import os
from pathlib import Path

import pytest

from flightrec.hooks import names, node


@pytest.fixture
def folder(tmp_path_factory, monkeypatch):
    """An open runtime folder, of which this process is the wrapper."""
    # A socket's path must be short, so the parent is given relative to the current folder.
    monkeypatch.chdir(tmp_path_factory.mktemp("node"))
    monkeypatch.setattr(node, "parents", lambda: ["."])
    path, listener = node.enter("token", names.WRAPPER)
    listener.close()
    return path


def test_the_first_process_makes_a_private_folder_with_the_agents_socket(folder):
    assert node.is_private(folder)
    assert node.token_of(folder) == "token"
    assert Path(folder, names.AGENT_SOCKET).is_socket()


def test_a_task_under_a_member_shares_the_folder_and_adds_no_member(folder):
    assert node.enter("token", names.TASK) == (folder, None)
    assert Path(folder, names.REACHED).exists()
    assert list(Path(folder).glob(f"*{names.TASK}")) == []


def test_a_job_that_must_be_alone_refuses_an_open_folder(folder):
    with pytest.raises(FileExistsError):
        node.enter("token", names.WRAPPER, alone=True)


def let_the_member_die(folder):
    (member,) = Path(folder).glob(f"*{names.WRAPPER}")
    member.rename(member.with_name(f"{os.getpid()}-1{names.WRAPPER}"))


def open_to_other_users(folder):
    os.chmod(folder, 0o755)


@pytest.mark.parametrize("spoil", [let_the_member_die, open_to_other_users])
def test_a_folder_that_is_dead_or_not_private_is_followed_by_the_next_generation(folder, spoil):
    spoil(folder)

    next_folder, listener = node.enter("token", names.WRAPPER)
    listener.close()

    assert next_folder == folder.removesuffix("0") + "1"
