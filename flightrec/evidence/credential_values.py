"""Tells what a value looks like: a placeholder, a path, code, ordinary words, or something that a machine made."""

import re

# A terminal's colour code, whether it is raw or written out by `repr`.
COLOUR = r"(?:\x1b|\\x1b|\\033|\\u001b)\[[\d;]{0,32}[mK]"
# These end in a letter or a digit, but they are no part of the word that follows them.
ESCAPE = rf"(?:{COLOUR}|\[[\d;]{{1,32}}m|\\[nrt]|\\(?:x|u00)[0-9a-fA-F]{{2}}|%(?:25)?[0-9a-fA-F]{{2}})"

_PLACEHOLDERS = (
    r"None|True|False|null|true|false",
    r"\*+|\.\.\.",
    r"<[^<>\n]*>",  # <your token>
    r"\[[A-Za-z_ ]*\]",  # [REDACTED]
    r"[(\[][-\d, ]*[)\]]",  # A shape
    r"""\{[\w.\[\]()'"!]*\}""",  # {args.token}
    r"\$?\{\{[\w. ]*\}\}",  # {{ token }}
    r"\$(?:[A-Z_][A-Z\d_]*|\d|[a-z_]*(?:token|secret|pass|password|key))",  # $HF_TOKEN
    r"\$\{[\w.:]+\}",  # ${HF_TOKEN}
    r"\$\([^()\n]+\)",  # $(cat file)
    r"%(?:\(\w+\))?[sr]",  # %s
)
PLACEHOLDER = re.compile("|".join(_PLACEHOLDERS))

_CODE = (
    r"(?:self|args|cfg|config|opts?|settings)\.\w.*",  # self.fc1
    r"[a-z_][A-Za-z_]*(?:\.[A-Za-z_]+)+",  # hub.token
    r"[A-Za-z_](?:[A-Za-z_.]|\d{1,3}(?=[_.(\[]))*[(\[].*",  # model2(x)
    r"(?i:(?:[a-z_]*_)?(?:token|secret|password|passwd|passphrase|pwd|credentials?|key))",  # hf_token
)
_IS_CODE = re.compile("|".join(_CODE))

_FILE_NAME = re.compile(r"[\w./~-]+\.(?:py|sh|json|jsonl|ya?ml|toml|ini|cfg|txt|pem|pt|bin|safetensors)")
_PATH = re.compile(r"(?:~|\.\.?)/[\w./-]+|/[\w.-]+/[\w./-]*|/[a-z_-]+")
_PLAIN_WORD = re.compile(r"[A-Za-z_][a-z_]*[.:]?")
_SEPARATOR = re.compile(r"[-_. ]")
_WORD_AND_NUMBER = re.compile(r"(?:[A-Z]?[a-z]{0,15}|[A-Z]{2,15})\d{0,10}")

_SHORTEST_RANDOM = 12
_LONG_RUN = re.compile(r"[A-Za-z\d]{8,}")
_CHANGE_OF_CASE = re.compile(r"[a-z][A-Z]")
_LETTERS_IN_A_WORD = 6  # A name in camel case changes its case no more often than this.


def is_a_placeholder(value: str) -> bool:
    is_random = " " not in value and looks_random(value)
    return PLACEHOLDER.fullmatch(value) is not None and not is_random


def is_code(value: str) -> bool:
    return _IS_CODE.fullmatch(value) is not None


def is_a_path(value: str) -> bool:
    if _FILE_NAME.fullmatch(value):
        return True
    # Base64 has slashes too, but two in five of its characters are capitals.
    capitals = sum(map(str.isupper, value))
    is_base64 = value.replace("/", "").isalnum() and capitals > len(value) / 5
    return _PATH.fullmatch(value) is not None and not is_base64


def is_a_plain_word(value: str) -> bool:
    """Returns whether the value is one word or identifier, such as `swordfish`, `Permission` or `all_reduce`."""
    if not _PLAIN_WORD.fullmatch(value):
        return False
    return is_made_of_words(value.rstrip(":"))


def is_made_of_words(value: str) -> bool:
    """Returns whether the value could as well be a host or a folder, as `postgres` and `run-2024-b1` could."""
    parts = _SEPARATOR.split(value)
    return all(_WORD_AND_NUMBER.fullmatch(part) for part in parts)


def looks_random(value: str) -> bool:
    """Returns whether a machine seems to have made the value. That holds for a hash too, so it is not enough alone."""
    if len(value) < _SHORTEST_RANDOM or is_made_of_words(value):
        return False
    for run in _LONG_RUN.findall(value):
        mixes_letters_and_digits = not run.isalpha() and not run.isdecimal()
        mixes_cases = len(_CHANGE_OF_CASE.findall(run)) > len(run) / _LETTERS_IN_A_WORD
        if mixes_letters_and_digits or mixes_cases:
            return True
    return False
