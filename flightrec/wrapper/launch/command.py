"""Finds the flags that a command gives to its launcher, apart from those of the script that the launcher starts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from flightrec.wrapper.launch import programs, shell
from flightrec.wrapper.launch.flags import Flags, long_flags, split_at_script

# Options of srun, conda, uv, docker and their like. Their value may look like a program, as in `conda run -n torchrun`.
_NAMING_OPTIONS = re.compile(r"-[nJpw]|--(?:name|job-name|prefix|partition|with|from|extra|group|python|workdir|chdir)")

# These launchers' names are also common as the value of a script's option.
_AMBIGUOUS_LAUNCHERS = ("deepspeed", "ds", "composer")


@dataclass
class Launch:
    """The flags of what a command starts. With `sh -c`, that can be several things."""

    launchers: list[Flags] = field(default_factory=list)
    other_programs: list[Flags] = field(default_factory=list)  # A shell script may pass its flags on to a launcher.


def launch_of(command: Sequence[str]) -> Launch:
    """Returns what a command starts. The flags of a Python script are its own, and are left out."""
    launch = Launch()
    _read_command(command, launch)
    return launch


def _read_command(words: Sequence[str], launch: Launch) -> None:
    """Adds one command to `launch`. It passes over srun, a container's command and so on, to a launcher or a script."""
    after_shell = False
    for index, word in enumerate(words):
        if _is_option_value(word, earlier=words[:index]):
            continue

        arguments = programs.launcher_arguments(words[index:])
        if arguments is not None:
            flags, script = split_at_script(arguments)
            if not _could_launch(flags, script):
                # The word was only a name, such as that of the image `deepspeed/deepspeed`.
                continue
            launch.launchers.append(flags)
            return

        if shell.is_shell_text(word):
            for inner_command in shell.commands_in(word):
                _read_command(inner_command, launch)
        elif _starts_python_script(words[index:], after_shell=after_shell):
            return

        if word.endswith(".sh") or programs.is_shell(word):
            after_shell = True
    launch.other_programs.append(long_flags(words))


def _could_launch(flags: Flags, script: Sequence[str]) -> bool:
    """Returns whether a launcher would start `script`. It starts another program only with --no-python."""
    return "no-python" in flags or not programs.starts_with_known_program(script)


def _starts_python_script(words: Sequence[str], *, after_shell: bool) -> bool:
    first, *rest = words
    if programs.is_python(first):
        # An image may be called `python` too, and then a program follows.
        return not programs.starts_with_known_program(programs.python_target(rest))
    if after_shell:
        # In `launch.sh train.py --nnodes 2`, the flag is still the shell script's.
        return False
    return first.endswith(".py") and not first.startswith("-")


def _is_option_value(word: str, earlier: Sequence[str]) -> bool:
    """Returns whether a word that could be taken for a program belongs to the option before it."""
    if not earlier:
        return False
    option = earlier[-1]
    if _NAMING_OPTIONS.fullmatch(option):
        return True
    if word not in _AMBIGUOUS_LAUNCHERS or not _may_take_value(option):
        return False
    # In `train --strategy deepspeed` it is a value, and in `srun --exclusive deepspeed` a launcher.
    return not any(programs.is_command_runner(other) for other in earlier)


def _may_take_value(word: str) -> bool:
    is_long_option = word.startswith("--") and word != "--"
    return is_long_option and "=" not in word
