"""Finds the credentials that a text gives a name to, as in `token="..."` and `--api-key ...`.

A name is judged by a short stretch of the text after it. Only a credential is read to its end, and the search goes on
from there, so the time is linear in the text.
"""

import re
import string
from collections.abc import Iterator

from flightrec.evidence.credential_names import Masks, Name, read_name
from flightrec.evidence.credential_values import (
    COLOUR,
    ESCAPE,
    PLACEHOLDER,
    is_a_placeholder,
    is_a_plain_word,
    is_code,
    looks_random,
)

_LOOK_BACK = 64
_LOOK_AHEAD = 256
_NAME_CHARACTERS = string.ascii_letters + string.digits + "_-"

# A name from its noun on. Only a key's name may have a space in it, as in `API key`.
_END_OF_A_NAME = re.compile(
    r"(?i)(?:(?:(?:api|access|secret|private|account|auth|license|subscription) )?key|token|secret|pass|pwd|credential)"
    r"[\w-]{0,40}"
)
_ESCAPE = re.compile(ESCAPE)

_QUOTED = r"""[bfr]{0,2}\\?(?P<quote>['"])(?:(?P=quote){2})?(?P<quoted>(?:(?!\\?(?P=quote))[^\n])+)"""
# Punctuation is part of a value with no quotes, unless a space or the next setting follows it.
_INSIDE = r"""[^\s\x1b'",;&)}\]]"""
_BARE = rf"(?P<bare>{_INSIDE}(?:{_INSIDE}|[,;&)}}\]]{{1,4}}(?={_INSIDE})(?![\w.-]{{1,40}}[=:]|\\n))*)"
_VALUE = rf"(?:{COLOUR}){{0,4}}(?:{_QUOTED}|{_BARE})"
_END_OF_A_VALUE = re.compile(rf"(?!{_INSIDE})")

_TYPE = r": ?(?:\w+\.|None ?\| ?)?(?:str|bytes|SecretStr|Optional|Union|Final|Any)(?:\[[^=\n]{1,60}\])?(?: ?\| ?\w+)*"
_OTHER_ARGUMENTS = r"""(?:[^()'"]|"[^"]*"|'[^']*')*?"""

# Each of these is tried where a name ends.
_ASSIGNED = re.compile(rf"""\\?['"]?\]?(?:{_TYPE})?(?P<sign>[ \t]{{0,32}}(?:[=!:]?=|:)[ \t]{{0,32}}){_VALUE}""")
_AS_AN_OPTION = re.compile(rf"""(?:['"], ?(?=['"])| +)(?!['"]?-){_VALUE}""")
_AS_THE_NEXT_ARGUMENT = re.compile(rf"""['"], ?{_QUOTED}""")
_AS_A_FALLBACK = tuple(
    re.compile(lead + _QUOTED)
    for lead in (
        rf"""['"],{_OTHER_ARGUMENTS}\bdefault ?= ?""",  # add_argument("--token", default="...")
        r"""['"]?[)\]]? or """,  # args.token or "..."
        rf"(?:{_TYPE})? ?= ?[\w.]+(?:[(\[][^()\[\]\n]*[)\]])? or ",  # token = given or "..."
        rf"(?:{_TYPE})? ?= ?(?:[Ff]ield|SecretStr)\((?:default ?= ?)?",  # token: str = field(default="...")
    )
)
_IN_A_SENTENCE = re.compile(r""" (?:is |was |provided: )?['"]?(?P<bare>[\w+=-]{16,})""")
_LOOKUPS = ("get(", "getenv(", "setdefault(", "putenv(")

# After `password:` these are a type or the start of an explanation.
_EXPLANATION = re.compile(
    r"(?i)(?:str|string|bytes|int|bool|any|optional|secretstr|a|an|the|no|not|none|is|must|should|cannot|can|could"
    r"|field|value|input|expected|required|missing|invalid|incorrect|wrong|empty|unset|expired|failed|error|too"
    r"|permission|access|authentication|unable|please)[.:]?"
)
_MORE_WORDS = re.compile(r" [A-Za-z]+\b(?![:=])")


def named_credentials(text: str) -> Iterator[tuple[int, int]]:
    """Yields the start and the end of each credential, in order."""
    position = 0
    while ending := _END_OF_A_NAME.search(text, position):
        position = ending.end()
        span = _credential_after(ending)
        if span is not None:
            yield span
            _, position = span


def _credential_after(ending: re.Match[str]) -> tuple[int, int] | None:
    """Returns the span of the value that follows the end of a name, if that value is a credential."""
    text = ending.string
    before, spelling = _split_off_the_name(ending)
    _, _, word_before = before.removesuffix(" ").rpartition(" ")
    name = read_name(spelling, word_before=word_before)
    if name is None:
        return None
    for pattern in _ways_to_give_a_value(spelling, before):
        match = pattern.match(text, ending.end(), ending.end() + _LOOK_AHEAD)
        if match is not None and _is_a_credential(match, name, before):
            whole = pattern.match(text, ending.end()) or match
            return whole.span(_value_group(whole))
    return None


def _split_off_the_name(ending: re.Match[str]) -> tuple[str, str]:
    """Returns a short stretch of the text before a name, and the whole of that name."""
    start = max(0, ending.start() - _LOOK_BACK)
    stretch = _ESCAPE.sub(" ", ending.string[start : ending.start()])
    before = stretch.rstrip(_NAME_CHARACTERS)
    start_of_the_name = stretch[len(before) :]
    return before, start_of_the_name + ending.group()


def _ways_to_give_a_value(spelling: str, before: str) -> Iterator[re.Pattern[str]]:
    yield _ASSIGNED
    if spelling.startswith("--"):
        yield _AS_AN_OPTION
    before_the_quote = before[:-1]
    if before_the_quote.endswith(_LOOKUPS):
        yield _AS_THE_NEXT_ARGUMENT
    yield from _AS_A_FALLBACK
    yield _IN_A_SENTENCE


def _value_group(match: re.Match[str]) -> str:
    return "quoted" if match.groupdict().get("quoted") else "bare"


def _is_a_credential(match: re.Match[str], name: Name, before: str) -> bool:
    group = _value_group(match)
    value = match[group]
    if not name.holds_a_credential(value):
        return False
    follows_a_switch = match.re is _AS_AN_OPTION and name.is_a_switch
    if match.re is _IN_A_SENTENCE or follows_a_switch:
        return looks_random(value)
    if group == "bare" and _starts_with_a_placeholder(match):
        return False
    if match.re is not _ASSIGNED:
        return True
    return _is_an_assigned_credential(match, name, before)


def _is_an_assigned_credential(match: re.Match[str], name: Name, before: str) -> bool:
    group = _value_group(match)
    value = match[group]
    sign = match["sign"].strip()
    if group == "quoted":
        # A tokenizer's message quotes a word, as in `invalid token: 'international'`.
        return sign == "=" or name.masks is Masks.ANY or not is_a_plain_word(value)
    first_argument, _, _ = value.partition(",")
    if is_code(first_argument):
        return False
    if sign == ":":
        return _is_a_credential_after_a_colon(match, name, before)
    # With spaces around the sign, a plain word is a variable.
    return match["sign"] == "=" or not is_a_plain_word(value)


def _starts_with_a_placeholder(match: re.Match[str]) -> bool:
    """Looks past the end of a value with no quotes, which is cut at a space or bracket as `$(cat file)` would be."""
    found = PLACEHOLDER.match(match.string, match.start("bare"), match.endpos)
    if found is None or not is_a_placeholder(found.group()):
        return False
    return _END_OF_A_VALUE.match(match.string, found.end()) is not None


def _is_a_credential_after_a_colon(match: re.Match[str], name: Name, before: str) -> bool:
    value = match["bare"]
    if before.endswith(("/", "@")):  # The name is a file's or a host's.
        return looks_random(value)
    if _EXPLANATION.fullmatch(value):
        return False
    if not is_a_plain_word(value):
        return True
    starts_a_sentence = _MORE_WORDS.match(match.string, match.end(), match.endpos) is not None
    if starts_a_sentence and not name.is_a_password:
        return False
    return name.masks is Masks.ANY
