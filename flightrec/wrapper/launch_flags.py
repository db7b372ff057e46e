"""The flags that a command gives to its launcher, apart from those of the script that the launcher starts."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

Flags = dict[str, str]  # A name has no leading dashes, and `-` in place of `_`. A switch has an empty value.

# Each launcher's program, and the words that must follow it.
_PROGRAMS: dict[str, tuple[str, ...]] = {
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
_MODULES = (
    "torch.distributed.run",
    "torch.distributed.launch",
    "accelerate.commands.launch",
    "accelerate.commands.accelerate_cli",
    "deepspeed.launcher.runner",
    "deepspeed.launcher.launch",
    "composer.cli.launcher",
    "paddle.distributed.launch",
)
# The launchers' flags that take no value, so that the next word may be the script.
_SWITCHES = re.compile(
    r"standalone|m|module|module-mode|command-mode|run-path|virtual-local-rank|no-.*|use-.*|dynamo-use-.*|q|quiet|"
    r"verbose|debug|cpu|tpu|ipex|multi-gpu|same-network|downcast-bf16|enable-cpu-affinity|tpu-cluster|tpu-use-sudo|"
    r"force-multi|save-pid|elastic-training|enable-elastic-training|bind-cores-to-rank"
)
# Options of srun, conda, uv, docker and their like. Their value may look like a program, as in `conda run -n torchrun`.
_NAMING_OPTIONS = re.compile(r"-[nJpw]|--(?:name|job-name|prefix|partition|with|from|extra|group|python|workdir|chdir)")
_CARRIERS = ("srun", "salloc", "mpirun", "mpiexec", "conda", "mamba", "micromamba", "uv", "poetry", "pixi", "env")
_PYTHON = re.compile(r"python[\d.]*t?|pypy[\d.]*")
_PYTHON_OPTIONS_WITH_VALUES = ("-W", "-X", "--check-hash-based-pycs")
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh")
_SUBSTITUTION = re.compile(r"\$\([^()]*\)+|`[^`]*`")
_SEPARATORS = ";&|()\n"


@dataclass
class Launch:
    """What a command starts. With `sh -c` that can be several things."""

    launchers: list[Flags] = field(default_factory=list)
    other_programs: list[Flags] = field(default_factory=list)  # A shell script may pass its flags on to a launcher.


def launch_of(command: Sequence[str]) -> Launch:
    launch = Launch()
    _read_command(command, launch)
    return launch


def _read_command(words: Sequence[str], launch: Launch) -> None:
    """Passes over whatever carries the job, such as srun or a container's command, up to a launcher or a script."""
    in_shell_script = False
    for at, word in enumerate(words):
        if _is_a_value(words, at):
            continue
        arguments = _launchers_arguments(words[at:])
        if arguments is not None:
            flags, started = _flags_up_to_the_script(arguments)
            if _is_a_program(started) and "no-python" not in flags:
                continue  # This was only a name, such as that of the image `deepspeed/deepspeed`.
            launch.launchers.append(flags)
            return
        if _is_shell_text(word):
            for inner in _commands_in(word):
                _read_command(inner, launch)
        elif _starts_a_python_script(words[at:], in_shell_script=in_shell_script):
            return
        in_shell_script = in_shell_script or word.endswith(".sh") or os.path.basename(word) in _SHELLS
    launch.other_programs.append(_all_flags(words))


def _starts_a_python_script(words: Sequence[str], *, in_shell_script: bool) -> bool:
    if _is_python(words[0]):  # An image may be called `python` too, and then a program follows.
        return not _is_a_program(_run_by_python(words[1:]))
    if in_shell_script:  # In `launch.sh train.py --nnodes 2`, the flag is still the shell script's.
        return False
    return words[0].endswith(".py") and not words[0].startswith("-")


def _is_a_value(words: Sequence[str], at: int) -> bool:
    """Whether a word belongs to the option before it."""
    option = words[at - 1] if at else ""
    if _NAMING_OPTIONS.fullmatch(option):
        return True
    if words[at] not in ("deepspeed", "ds", "composer") or not option.startswith("--") or "=" in option:
        return False
    # In `train --strategy deepspeed` it is a value, and in `srun --exclusive deepspeed` a launcher.
    return option != "--" and not any(os.path.basename(word) in _CARRIERS for word in words[:at])


def _launchers_arguments(words: Sequence[str]) -> Sequence[str] | None:
    """The words after the launcher, if these begin with one."""
    if not words or words[0].startswith("-") or "=" in words[0]:
        return None
    if _is_python(words[0]):
        return _launchers_arguments(_run_by_python(words[1:]))
    module = words[0].removesuffix(".py").replace("/", ".")
    if any(module == name or module.endswith(f".{name}") for name in _MODULES):
        return words[2:] if module.endswith("accelerate_cli") else words[1:]
    subcommand = _PROGRAMS.get(os.path.basename(words[0]))
    if subcommand is None or tuple(words[1 : 1 + len(subcommand)]) != subcommand:
        return None
    return words[1 + len(subcommand) :]


def _run_by_python(arguments: Sequence[str]) -> Sequence[str]:
    """The script or module among the interpreter's arguments, with the words after it."""
    for at, word in enumerate(arguments):
        is_a_value = at > 0 and arguments[at - 1] in _PYTHON_OPTIONS_WITH_VALUES
        if word == "-c":
            return ()
        if word.startswith("-m") and word != "-m":
            return [word.removeprefix("-m"), *arguments[at + 1 :]]
        if not word.startswith("-") and not is_a_value:
            return arguments[at:]
    return ()


def _flags_up_to_the_script(arguments: Sequence[str]) -> tuple[Flags, Sequence[str]]:
    """A launcher's flags, and the words from its script on. Of a flag that is given twice, the last counts."""
    flags: Flags = {}
    awaits_a_value = ""
    for at, word in enumerate(arguments):
        if word == "--":
            return flags, arguments[at + 1 :]
        if word.startswith("-") and not word[1:].isdecimal():
            name, value = _name_and_value(word)
            flags[name] = value
            awaits_a_value = "" if "=" in word or _SWITCHES.fullmatch(name) else name
        elif awaits_a_value and not word.endswith(".py"):
            flags[awaits_a_value] = word
            awaits_a_value = ""
        elif not _stands_for_flags(arguments[at:]):
            return flags, arguments[at:]
    return flags, ()


def _stands_for_flags(words: Sequence[str]) -> bool:
    """Whether the first word is a shell variable that comes before the script, as in `torchrun $ARGS train.py`."""
    is_variable = words[0].startswith("$") and not words[0].endswith(".py")
    return is_variable and any(word.endswith(".py") for word in words[1:])


def _all_flags(words: Sequence[str]) -> Flags:
    """Of a flag that is given twice, the first counts, since those that are passed on to a script come later."""
    flags: Flags = {}
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if word.startswith("--"):
            name, value = _name_and_value(word)
            has_next_word = "=" not in word and not following.startswith("-")
            flags.setdefault(name, following if has_next_word else value)
    return flags


def _name_and_value(word: str) -> tuple[str, str]:
    name, _, value = word.lstrip("-").partition("=")
    return name.replace("_", "-"), value


def _is_python(word: str) -> bool:
    return "=" not in word and _PYTHON.fullmatch(os.path.basename(word)) is not None


def _is_a_program(words: Sequence[str]) -> bool:
    """Whether these begin with a launcher, an interpreter or a carrier, and so not with a training script."""
    if not words:
        return False
    if os.path.basename(words[0]) in (*_SHELLS, *_CARRIERS):
        return True
    return _is_python(words[0]) or _launchers_arguments(words) is not None


def _is_shell_text(word: str) -> bool:
    """Such as the argument of `sh -c` or of `sbatch --wrap`."""
    return len(word.split()) > 1


def _commands_in(text: str) -> Iterator[list[str]]:
    command: list[str] = []
    for word in _shell_words(text):
        if word and not word.strip(_SEPARATORS):
            yield command
            command = []
        else:
            command.append(word)
    yield command


def _shell_words(text: str) -> list[str]:
    plain = text.removeprefix("--wrap=").replace("\\\n", " ")
    plain = re.sub(r"(?m)^\s*#.*", "", plain)
    # What a substitution gives is not known here, so it becomes one word that looks like a variable.
    plain = _SUBSTITUTION.sub(lambda found: "$" + re.sub(r"\W", "", found[0]), plain)
    lexer = shlex.shlex(plain, posix=True, punctuation_chars=_SEPARATORS)
    lexer.whitespace = " \t\r"
    lexer.whitespace_split = True
    lexer.commenters = ""
    try:
        words = list(lexer)
    except ValueError:  # A quote is not closed.
        return plain.split()
    return text.split() if words == [text] else words
