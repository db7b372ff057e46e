"""Reads a launcher's flags, from its arguments or from its variables."""

import re
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

# A flag's name has no leading dashes, and `-` in place of `_`. A switch has an empty value.
Flags = dict[str, str]

# The launchers' flags that take no value, so that the next word may be the script.
_SWITCHES = re.compile(
    r"standalone|m|module|module-mode|command-mode|run-path|virtual-local-rank|no-.*|use-.*|dynamo-use-.*|q|quiet|"
    r"verbose|debug|cpu|tpu|ipex|multi-gpu|same-network|downcast-bf16|enable-cpu-affinity|tpu-cluster|tpu-use-sudo|"
    r"force-multi|save-pid|elastic-training|enable-elastic-training|bind-cores-to-rank"
)

# torchrun takes each of its flags from a variable too, such as PET_NNODES for --nnodes.
_TORCHRUN_VARIABLE_PREFIX = "PET_"


class LauncherArguments(NamedTuple):
    flags: Flags
    script: Sequence[str]  # What the launcher starts, with its own arguments.


def split_at_script(arguments: Sequence[str]) -> LauncherArguments:
    """Separates a launcher's flags from its script. Of a flag that is given twice, the last counts."""
    flags: Flags = {}
    flag_without_value = ""
    for index, word in enumerate(arguments):
        following = arguments[index + 1 :]
        if word == "--":
            return LauncherArguments(flags, following)
        if _is_flag(word):
            name, value = _split_flag(word)
            flags[name] = value
            is_complete = "=" in word or _SWITCHES.fullmatch(name) is not None
            flag_without_value = "" if is_complete else name
        elif flag_without_value and not word.endswith(".py"):
            # A Python file is never taken for a value, since the flag may be a switch that is not known here.
            flags[flag_without_value] = word
            flag_without_value = ""
        elif not _is_variable_before_script(word, following):
            return LauncherArguments(flags, arguments[index:])
    return LauncherArguments(flags, ())


def long_flags(words: Sequence[str]) -> Flags:
    """Returns every `--flag` among the words.

    Of a flag that is given twice the first counts, since those that are passed on to a script come later.
    """
    flags: Flags = {}
    for word, next_word in zip_longest(words, words[1:], fillvalue=""):
        if not word.startswith("--"):
            continue
        name, value = _split_flag(word)
        if "=" not in word and not next_word.startswith("-"):
            value = next_word
        flags.setdefault(name, value)
    return flags


def flags_in_variables(environment: Mapping[str, str]) -> Flags:
    """Returns the flags that torchrun would take from these variables."""
    flags = {}
    for variable, value in environment.items():
        if variable.startswith(_TORCHRUN_VARIABLE_PREFIX):
            name = variable.removeprefix(_TORCHRUN_VARIABLE_PREFIX)
            flags[name.lower().replace("_", "-")] = value
    return flags


def first_value(flags: Flags, names: Sequence[str]) -> str:
    """Returns the value of the first of these flags that has one, or an empty string."""
    for name in names:
        if flags.get(name):
            return flags[name]
    return ""


def _is_flag(word: str) -> bool:
    # A negative number is a value, as in `--num_gpus -1`.
    return word.startswith("-") and not word.removeprefix("-").isdecimal()


def _split_flag(word: str) -> tuple[str, str]:
    name, _, value = word.lstrip("-").partition("=")
    return name.replace("_", "-"), value


def _is_variable_before_script(word: str, following: Sequence[str]) -> bool:
    """Returns whether a word is a shell variable that stands for flags, as in `torchrun $ARGS train.py`."""
    is_variable = word.startswith("$") and not word.endswith(".py")
    return is_variable and any(later.endswith(".py") for later in following)
