"""Which rank a process takes itself for, by its launcher's variables and its arguments."""

import pytest

from flightrec.hooks import identity, names
from flightrec.hooks._setup import rank_and_size_in

SCRIPT = ["python", "train.py"]
TORCHRUN_RANK = {"RANK": "1", "WORLD_SIZE": "4"}
SLURM_TASK = {"SLURM_PROCID": "2", "SLURM_STEP_NUM_TASKS": "8"}


def test_a_launchers_rank_is_certain_and_beats_the_schedulers():
    assert identity.claim(SLURM_TASK | TORCHRUN_RANK, SCRIPT) == (1, 4, False)


def test_a_schedulers_task_is_only_presumed_to_be_a_rank():
    assert identity.claim(SLURM_TASK, SCRIPT) == (2, 8, True)


def test_a_rank_that_the_wrapper_had_too_is_only_presumed():
    inherited = {names.OUTER_RANK_VARIABLE: identity.outer_rank(TORCHRUN_RANK)}

    assert identity.claim(TORCHRUN_RANK | inherited, SCRIPT) == (1, 4, True)


@pytest.mark.parametrize(
    "command",
    [
        ["python", "/venv/bin/torchrun", "train.py"],
        ["python", "-X", "faulthandler", "-m", "torch.distributed.run"],
    ],
)
def test_a_launcher_is_no_rank(command):
    assert identity.claim(TORCHRUN_RANK, command) is None


@pytest.mark.parametrize(("rank", "size"), [("4", "4"), ("-1", "4"), ("one", "4"), ("", ""), ("0", "9" * 5000)])
def test_numbers_that_make_no_sense_give_no_rank(rank, size):
    assert identity.claim({"RANK": rank, "WORLD_SIZE": size}, SCRIPT) is None


def test_the_attempt_is_the_highest_count_that_can_be_read():
    assert identity.attempt({}) == 0
    assert identity.attempt({names.ATTEMPT_VARIABLE: "3", "TORCHELASTIC_RESTART_COUNT": "1"}) == 3
    assert identity.attempt({names.ATTEMPT_VARIABLE: "x", "TORCHELASTIC_RESTART_COUNT": "1"}) == 1


def test_the_arguments_of_init_process_group_beat_the_environment(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "4")

    assert rank_and_size_in(("gloo",), {}) == (1, 4)
    assert rank_and_size_in(("gloo",), {"rank": 3}) == (3, 4)
    assert rank_and_size_in(("gloo", None, None, 8, 5), {}) == (5, 8)
    assert rank_and_size_in(("gloo",), {"rank": 4}) is None
