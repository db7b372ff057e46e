"""Works out which rank a process is from its launcher's variables. Once it has a ring, that has the last word."""

from __future__ import annotations

import os

from . import _names

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

# These number tasks, and a task may be one rank or a launcher of many. The innermost launcher comes first.
_TASK_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("RANK", "WORLD_SIZE"),
)
_ATTEMPT_VARIABLES = (_names.ATTEMPT_VARIABLE, "TORCHELASTIC_RESTART_COUNT")
_LAUNCHERS = (
    "accelerate",
    "accelerate.commands.launch",
    "deepspeed",
    "deepspeed.launcher.launch",
    "flightrec",
    "torch.distributed.launch",
    "torch.distributed.run",
    "torchrun",
)
_PYTHON_OPTIONS_WITH_A_VALUE = ("-X", "-W")

MOST_RANKS = 1 << 24
# A variable can hold anything, and `int` refuses a very long number.
_MOST_ATTEMPT_DIGITS = 9
_MOST_RANK_AND_SIZE_DIGITS = 19


def claim(environment: Mapping[str, str], command: Sequence[str]) -> tuple[int, int, bool] | None:
    """Returns the rank, the world size and whether they are only presumed, or None for a process that is no rank."""
    if _program_of(command) in _LAUNCHERS:
        return None

    given = _read_rank_and_size(environment, "RANK", "WORLD_SIZE")
    if given is not None and not _is_inherited_from_the_wrapper(environment):
        rank, world_size = given
        return rank, world_size, False

    task = _read_task(environment)
    if task is None:
        return None
    rank, world_size = task
    if world_size == 1:
        return None
    return rank, world_size, True


def outer_rank(environment: Mapping[str, str]) -> str:
    """Returns RANK and WORLD_SIZE as one text, in which the wrapper passes on the values that it had."""
    rank = environment.get("RANK", "")
    world_size = environment.get("WORLD_SIZE", "")
    return f"{rank}/{world_size}"


def attempt(environment: Mapping[str, str]) -> int:
    """Returns how often the launcher has restarted the job."""
    highest = 0
    for name in _ATTEMPT_VARIABLES:
        count = environment.get(name, "")
        if count.isdecimal() and len(count) <= _MOST_ATTEMPT_DIGITS:
            highest = max(highest, int(count))
    return highest


def _program_of(command: Sequence[str]) -> str:
    """Returns the name of the script or module that a Python command line runs."""
    for index in range(1, len(command)):
        is_an_option = command[index].startswith("-")
        is_a_value = command[index - 1] in _PYTHON_OPTIONS_WITH_A_VALUE
        if not is_an_option and not is_a_value:
            return os.path.basename(command[index])
    return ""


def _is_inherited_from_the_wrapper(environment: Mapping[str, str]) -> bool:
    """Returns whether the wrapper had the same RANK and WORLD_SIZE. Those may number the node, not the process."""
    return outer_rank(environment) == environment.get(_names.OUTER_RANK_VARIABLE)


def _read_task(environment: Mapping[str, str]) -> tuple[int, int] | None:
    for rank_variable, size_variable in _TASK_VARIABLES:
        task = _read_rank_and_size(environment, rank_variable, size_variable)
        if task is not None:
            return task
    return None


def _read_rank_and_size(
    environment: Mapping[str, str],
    rank_variable: str,
    size_variable: str,
) -> tuple[int, int] | None:
    rank_text = environment.get(rank_variable, "")
    size_text = environment.get(size_variable, "")
    if not rank_text.isdecimal() or not size_text.isdecimal():
        return None
    if len(rank_text) + len(size_text) > _MOST_RANK_AND_SIZE_DIGITS:
        return None
    rank = int(rank_text)
    size = int(size_text)
    if rank < size <= MOST_RANKS:
        return rank, size
    return None
