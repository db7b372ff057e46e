"""Splits shell text, such as the argument of `sh -c` or of `sbatch --wrap`, into commands."""

import re
import shlex
from collections.abc import Iterator

_SEPARATORS = ";&|()\n"
_COMMENT_LINE = re.compile(r"^\s*#.*", re.MULTILINE)
_SUBSTITUTION = re.compile(r"\$\([^()]*\)+|`[^`]*`")


def is_shell_text(word: str) -> bool:
    """Returns whether one word of a command may hold commands of its own."""
    return len(word.split()) > 1


def commands_in(text: str) -> Iterator[list[str]]:
    """Yields the words of each command in the text."""
    command: list[str] = []
    for word in _split_words(text):
        if _is_separator(word):
            yield command
            command = []
        else:
            command.append(word)
    yield command


def _is_separator(word: str) -> bool:
    return word != "" and word.strip(_SEPARATORS) == ""


def _split_words(text: str) -> list[str]:
    plain = _simplify(text)
    lexer = shlex.shlex(plain, posix=True, punctuation_chars=_SEPARATORS)
    lexer.whitespace = " \t\r"
    lexer.whitespace_split = True
    lexer.commenters = ""
    try:
        words = list(lexer)
    except ValueError:
        # A quote is not closed.
        return plain.split()
    # Text that comes back whole, as it does with a space that no shell knows, would be split again without end.
    if words == [text]:
        return text.split()
    return words


def _simplify(text: str) -> str:
    """Returns the text without what `shlex` cannot read: continued lines, comment lines and substitutions."""
    text = text.removeprefix("--wrap=")
    text = text.replace("\\\n", " ")
    text = _COMMENT_LINE.sub("", text)
    return _SUBSTITUTION.sub(_as_variable, text)


def _as_variable(substitution: re.Match[str]) -> str:
    # What a substitution gives is not known here, so it becomes one word that looks like a variable.
    return "$" + re.sub(r"\W", "", substitution.group())
