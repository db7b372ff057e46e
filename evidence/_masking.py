"""Taking credentials out of a job's text. Hosts, ports, paths, shapes and hashes stay, because a diagnosis needs them.

Nothing is masked only for looking random, since a hash looks the same. A credential is known by its issuer's prefix,
by the name that it is given, by its place in a URL, or by being the value of a variable with such a name.
Every repetition in the patterns is bounded or cannot overlap, so the time is linear in the text.
"""

import functools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TypeVar

from flightrec.evidence._job_text import with_job_text

MASK = "***"

_T = TypeVar("_T")

_SHORTEST_KNOWN = 8  # A shorter value would be found inside ordinary words.
_SHORTEST_RANDOM = 16
_LONGEST_CREDENTIAL = 4096

_ISSUED = (
    r"(?:hf|api_org)_[A-Za-z0-9]{16,}",  # Hugging Face
    r"sk-(?=[\w-]{0,64}\d)[\w-]{20,}",  # OpenAI, Anthropic and those that copy them
    r"gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}",  # GitHub
    r"glpat-[\w-]{20,}",  # GitLab
    r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",  # AWS
    r"AIza[\w-]{30,}|ya29\.[\w.-]{20,}",  # Google
    r"xox[abeprs]-[\w-]{10,}",  # Slack
    r"nvapi-[\w-]{20,}",  # NVIDIA
    r"wandb_v1_\w{20,}",  # Weights & Biases
    r"dapi[0-9a-f]{32}",  # Databricks
    r"(?:gsk|r8|npm|sk_live|rk_live)_[A-Za-z0-9]{20,}",  # Groq, Replicate, npm and Stripe
    r"pypi-AgE[\w-]{20,}",  # PyPI
    r"eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*",  # A JSON web token
)

# In each of these, whatever stands in the group `secret` is a credential.
_BY_FORM = tuple(
    re.compile(pattern)
    for pattern in (
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?P<secret>(?:[^-]|-(?!----))+)",
        rf"(?<![\w-])(?P<secret>{'|'.join(_ISSUED)})",
        # A password in a URL. Digits and then a slash are a port.
        r"""://[^\s/:'"]{0,256}:(?!\d{1,5}[/?,])(?P<secret>(?:(?!://)[^\s'"]){1,512})@(?=[\w\[{])""",
        r"://(?P<secret>[\w%.~-]{20,512})(?::(?:x-oauth-basic|\*\*\*)?)?@",
        r"""(?i)[?&;](?:[\w-]{0,20}(?:signature|credential|accesskeyid)|sig|key|auth)=(?P<secret>[^\s&#'"<>)]+)""",
        r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/(?P<secret>[\w/-]{16,})",
        r"""(?i)authorization['"\]]{0,2} ?[:=,] ?[bf]?['"]?(?:[a-z]{3,10} +)?"""
        r"(?P<secret>(?=[\w.~+/-]{0,64}[\d=]|(?<=basic )|(?<=bearer ))[\w.~+/=-]{8,})",
        r"\b[Bb]earer +(?P<secret>(?=[\w.~+/=-]{0,64}\d)[\w.~+/=-]{8,})",
        r"""(?i)\bcookie['"]? ?: ?['"]?(?P<secret>[\w-]{1,64}=[^\n'"]+)""",
        r"""(?:\bauth ?= ?|Auth|\blogin)\( ?['"][^'"]{0,256}['"], ?['"](?P<secret>[^'"]+)""",
        r"""\blogin(?:\((?:key ?= ?)?['"]| +)(?P<secret>(?=[\w-]{0,64}\d)[\w-]{16,})""",
        r"""\bcurl\b[^\n]{0,256}?(?:-u|--user)['",]{0,2} +['"]?[^\s:'"]{1,64}:(?P<secret>[^\s'"]+)""",
    )
)

# The end of a name that is given to a credential, as in HF_TOKEN, db_password or --api-key.
_NAME = (
    r"(?P<name>token|secret|pass(?:word|wd|phrase)|(?<![a-z])pwd|(?<=_)pass|credentials?"
    r"|(?:api|access|secret|private|account|auth|license|subscription)[_ -]?key)"
)
_VALUE = r"""(?:[bfr]{0,2}\\?(?P<quote>['"]))?(?P<secret>(?(quote)(?:(?!\\?(?P=quote))[^\n])+|[^\s'",;&)}\]]+))"""
_ASSIGNED = re.compile(rf"""(?i){_NAME}\\?['"]?\]?(?:: ?str)? {{0,4}}(?:==?|:) {{0,4}}{_VALUE}""")
_AS_A_DEFAULT = re.compile(rf"""(?i)(?:get|getenv|setdefault|putenv)\(['"]\w{{0,40}}?{_NAME}['"], ?(?=['"]){_VALUE}""")
_AS_AN_OPTION = re.compile(rf"""(?i)--[\w-]{{0,40}}?{_NAME}(?:['"],)? +(?!['"]?-){_VALUE}""")
_IN_A_SENTENCE = re.compile(rf"""(?i)\b{_NAME} (?:is |was |provided: )?['"]?(?P<secret>[\w+=-]{{16,}})""")
_ENDS_IN_A_NAME = re.compile(rf"(?i){_NAME}\Z")

# In this field a token is as often a piece of text as a credential.
_OF_A_TOKENIZER = re.compile(
    r"(?i)(?:bos|eos|eot|pad|unk|sep|cls|mask|stop|start|end|special|image|video|audio|next|last|first|new|per|max"
    r"|unexpected)[_ -]?\Z"
)
_NO_CREDENTIAL = re.compile(
    r"None|True|False|null|true|false|-?[\d.]{1,7}|<.*>|\[.*\]?|\{.*\}?|\$.*|%s|\*+|[~.]?/[\w.-]+/.*"
)
_CODE = re.compile(r"[A-Za-z_][A-Za-z_.]*[(\[].*|[A-Za-z_]+(?:\.[A-Za-z_]+)+")


def mask(text: str, known: Collection[str] = ()) -> str:
    """`known` are values that are credentials wherever they stand."""
    for value in sorted(known, key=len, reverse=True):
        text = text.replace(value, MASK)
    for pattern in _BY_FORM:
        text = pattern.sub(_without_the_secret, text)
    for pattern in (_ASSIGNED, _AS_A_DEFAULT, _AS_AN_OPTION):
        text = pattern.sub(_without_a_named_secret, text)
    return _IN_A_SENTENCE.sub(_without_a_random_secret, text)


def masked_start(text: str, length: int, known: Collection[str] = ()) -> str:
    """Masked first and cut afterwards, because half of a credential is no longer recognised."""
    return mask(text[: length + _LONGEST_CREDENTIAL], known)[:length]


def masked_end(text: str, length: int, known: Collection[str] = ()) -> str:
    return mask(text[-length - _LONGEST_CREDENTIAL :], known)[-length:]


def masked(record: _T, known: Collection[str] = ()) -> _T:
    """A record of evidence, with all of the job's text in it masked."""
    return with_job_text(record, functools.cache(lambda text: mask(text, known)))


def credentials_in(environment: Mapping[str, str], command: Sequence[str]) -> set[str]:
    """The values of the variables and options whose names say that they are credentials."""
    found = set()
    for name, value in (*environment.items(), *_options(command)):
        ending = _ENDS_IN_A_NAME.search(name)
        if ending is None or len(value) < _SHORTEST_KNOWN or name in ("PWD", "OLDPWD"):
            continue
        if not _OF_A_TOKENIZER.search(name[: ending.start()]) and not _NO_CREDENTIAL.fullmatch(value):
            found.add(value)
    return found


def _options(command: Sequence[str]) -> Iterable[tuple[str, str]]:
    for word, following in zip(command, [*command[1:], ""], strict=False):
        name, has_value, value = word.partition("=")
        if has_value:
            yield name, value
        elif word.startswith("-") and not following.startswith("-"):
            yield word, following


def _without_the_secret(match: re.Match[str]) -> str:
    before = match.string[match.start() : match.start("secret")]
    after = match.string[match.end("secret") : match.end()]
    return before + MASK + after


def _without_a_random_secret(match: re.Match[str]) -> str:
    return _without_the_secret(match) if _looks_random(match["secret"]) else match[0]


def _without_a_named_secret(match: re.Match[str]) -> str:
    return _without_the_secret(match) if _is_a_credential(match) else match[0]


def _is_a_credential(match: re.Match[str]) -> bool:
    value = match["secret"]
    before_the_name = match.string[max(0, match.start("name") - 16) : match.start("name")]
    is_a_token = match["name"].lower() == "token"
    is_a_short_number = value.isdecimal() and not is_a_token
    if _NO_CREDENTIAL.fullmatch(value) and not is_a_short_number:
        return False
    if is_a_token and _OF_A_TOKENIZER.search(before_the_name):
        return False
    if match["quote"] or match.re is _AS_AN_OPTION:
        return True
    # With no quotes it may be code, as in `token=args.token`, or a sentence, as in `token: expected a number`.
    if _CODE.fullmatch(value) or _ENDS_IN_A_NAME.fullmatch(value.rpartition("_")[2]):
        return False
    separator = match.string[match.end("name") : match.start("secret")]
    is_a_plain_word = re.fullmatch(r"[A-Za-z_][a-z_]*[.:]?", value) is not None
    return not is_a_plain_word or separator == "="


def _looks_random(value: str) -> bool:
    has_digits = any(map(str.isdecimal, value))
    return len(value) >= _SHORTEST_RANDOM and has_digits and any(map(str.isalpha, value))
