"""Recognises the programs in a command: launchers, interpreters, shells, and those that only start another."""

import os
import re
from collections.abc import Sequence

# Each launcher's program, and the words that must follow it.
_LAUNCHER_PROGRAMS: dict[str, tuple[str, ...]] = {
    "torchrun": (),
    "deepspeed": (),
    "ds": (),
    "composer": (),
    "accelerate-launch": (),
    "accelerate": ("launch",),
    "colossalai": ("run",),
    "fabric": ("run",),
    "tune": ("run",),
}

_LAUNCHER_MODULES = (
    "torch.distributed.run",
    "torch.distributed.launch",
    "accelerate.commands.launch",
    "accelerate.commands.accelerate_cli",
    "deepspeed.launcher.runner",
    "deepspeed.launcher.launch",
    "composer.cli.launcher",
    "paddle.distributed.launch",
)

# These run the command that follows their own options.
_COMMAND_RUNNERS = (
    "srun",
    "salloc",
    "mpirun",
    "mpiexec",
    "conda",
    "mamba",
    "micromamba",
    "uv",
    "poetry",
    "pixi",
    "env",
)

_SHELLS = ("sh", "bash", "dash", "zsh", "ksh")

_PYTHON = re.compile(r"python[\d.]*t?|pypy[\d.]*")
_PYTHON_OPTIONS_WITH_VALUES = ("-W", "-X", "--check-hash-based-pycs")


def is_python(word: str) -> bool:
    # A word such as PYTHON=/usr/bin/python sets a variable.
    if "=" in word:
        return False
    return _PYTHON.fullmatch(os.path.basename(word)) is not None


def is_shell(word: str) -> bool:
    return os.path.basename(word) in _SHELLS


def is_command_runner(word: str) -> bool:
    return os.path.basename(word) in _COMMAND_RUNNERS


def starts_with_known_program(words: Sequence[str]) -> bool:
    """Returns whether the words begin with a program that this module knows, and so not with a training script."""
    if not words:
        return False
    first = words[0]
    if is_shell(first) or is_command_runner(first) or is_python(first):
        return True
    return launcher_arguments(words) is not None


def launcher_arguments(words: Sequence[str]) -> Sequence[str] | None:
    """Returns the words after the launcher, or None if the words do not begin with a launcher."""
    if not words:
        return None
    first, *rest = words
    if first.startswith("-") or "=" in first:
        return None
    if is_python(first):
        return launcher_arguments(python_target(rest))

    # A module may be given by its name, or by the path of its file.
    module = first.removesuffix(".py").replace("/", ".")
    if not _is_launcher_module(module):
        return _after_launcher_program(first, rest)
    # This module's first argument is its subcommand, `launch`.
    if module.endswith("accelerate_cli"):
        return rest[1:]
    return rest


def python_target(arguments: Sequence[str]) -> Sequence[str]:
    """Returns the script or module among an interpreter's arguments, with the words after it. Inline code has none."""
    previous = ""
    for index, word in enumerate(arguments):
        if word == "-c":
            return ()
        if word.startswith("-m") and word != "-m":
            return [word.removeprefix("-m"), *arguments[index + 1 :]]
        belongs_to_python = word.startswith("-") or previous in _PYTHON_OPTIONS_WITH_VALUES
        if not belongs_to_python:
            return arguments[index:]
        previous = word
    return ()


def _is_launcher_module(module: str) -> bool:
    if module in _LAUNCHER_MODULES:
        return True
    return any(module.endswith(f".{name}") for name in _LAUNCHER_MODULES)


def _after_launcher_program(program: str, arguments: Sequence[str]) -> Sequence[str] | None:
    subcommand = _LAUNCHER_PROGRAMS.get(os.path.basename(program))
    if subcommand is None:
        return None
    length = len(subcommand)
    if tuple(arguments[:length]) != subcommand:
        return None
    return arguments[length:]
