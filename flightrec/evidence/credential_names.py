"""Works out whether a name is that of a credential.

In machine learning a token is as often a piece of text, and a key is as often a place in a table.
"""

import enum
import functools
import re
from dataclasses import dataclass

from flightrec.evidence.credential_values import is_a_path, is_a_placeholder, is_a_plain_word, looks_random

_SHORTEST_TOKEN = 6


def _any_of(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Each of these lists is about the word before the noun, such as `api` in `api_key`.
_OF_ACCESS = _any_of("api access secret private account auth license subscription")
_OF_A_SERVICE = _any_of(
    "hf hub huggingface wandb openai anthropic azure aws github gitlab slack comet neptune mlflow ngc"
    " db database mysql postgres pg redis mongo smtp ftp ssh proxy admin root user bearer refresh session"
)
_OF_A_MODEL = _any_of(
    "bos eos eot eod pad unk sep cls mask stop start end special image video audio next last first second new per max"
    " blank delimiter placeholder initializer prefix suffix unexpected unknown forward backward fwd bwd"
)
_OF_A_TABLE = _any_of(
    "cache sort store primary foreign partition shard index lookup hash dict state group object s3 public"
    " run job model data dataset checkpoint ckpt idempotency rdzv"
)
_OF_A_CIPHER = _any_of("storage encryption signing master client app service")

# A name that ends in one of these holds a fact about a credential, as HF_TOKEN_PATH does.
_FACTS = _any_of(
    "path file dir folder url uri endpoint host port name id ids type hash sha digest fingerprint checksum version"
    " len length size count limit env var header arn"
)
# An option that starts with one of these takes no value, so the next word is not its own.
_SWITCHES = _any_of("use no with without enable disable add ask skip")

_WORD = re.compile(r"[A-Z]+\d*(?![a-z])|[A-Z]?[a-z]+\d*|\d+")
# The first nouns may be glued to the word before them, as in PGPASSWORD. The others may not, because of `monkey`.
_NOUN = re.compile(
    r"(?P<before>.*)"
    r"(?P<noun>token|secret|pass_?word|passwd|passphrase|credentials?"
    rf"|(?<![a-z])(?:pwd|pass|key)|(?:{'|'.join(sorted(_OF_ACCESS))})key)"
    r"(?P<after>[_\d].*)?"
)

_SMALL_NUMBER = re.compile(r"-?[\d.]{1,7}")
_SCHEME_OR_PORT = re.compile(r"://|:\d{1,5}\Z")
_MARKUP = re.compile(r"<[\w|/]+>")  # A model's special tokens look like `<|end|>`.


class Masks(enum.Enum):
    """Which values are credentials under a name."""

    ANY = enum.auto()  # DB_PASSWORD
    ANY_LONG = enum.auto()  # BACKEND_TOKEN
    ANY_LONG_BUT_A_WORD = enum.auto()  # class_token
    RANDOM = enum.auto()  # new_token


@dataclass(frozen=True)
class Name:
    """A name that may be a credential's."""

    masks: Masks
    is_a_password: bool
    is_a_switch: bool
    may_be_a_folder: bool  # PWD is the current folder to a shell, and a password to a database.

    def holds_a_credential(self, value: str) -> bool:
        """Returns whether the value is a credential when it stands under this name."""
        if is_a_placeholder(value) or is_a_path(value):
            return False
        if self.may_be_a_folder and value.startswith("/"):
            return False
        if _SMALL_NUMBER.fullmatch(value):
            return self.is_a_password and self.masks is Masks.ANY and value.isdecimal()
        if self.masks is Masks.ANY:
            return True
        if self.masks is Masks.RANDOM:
            return looks_random(value) and not _SCHEME_OR_PORT.search(value)
        if len(value) < _SHORTEST_TOKEN or not value.isascii() or _MARKUP.search(value):
            return False
        return self.masks is Masks.ANY_LONG or not is_a_plain_word(value)


@functools.lru_cache(maxsize=1024)
def read_name(text: str, word_before: str = "") -> Name | None:
    """Returns what a name says about its value, or None if it is no credential's name.

    `word_before` counts only for a name of one word, as in `unknown token`.
    """
    words = [word.lower() for word in _WORD.findall(text)]
    parts = _NOUN.fullmatch("_".join(words))
    if parts is None or words[-1] in _FACTS:
        return None
    noun = parts["noun"]
    _, _, qualifier = parts["before"].rstrip("_").rpartition("_")
    if not qualifier and word_before.lower() in _OF_A_MODEL:
        qualifier = word_before.lower()
    masks = _what_it_masks(noun, qualifier, in_capitals=text.isupper())
    if masks is None:
        return None
    after = parts["after"]
    is_followed_by_a_word = bool(after) and not after.strip("_").isdecimal()
    if is_followed_by_a_word:
        masks = Masks.RANDOM  # The noun may only describe another one, as in `token_embedding`.
    return Name(
        masks=masks,
        is_a_password=noun.startswith(("pass", "pwd", "secret")),
        is_a_switch=text.startswith("-") and words[0] in _SWITCHES,
        may_be_a_folder=words == ["pwd"],
    )


def _what_it_masks(noun: str, qualifier: str, in_capitals: bool) -> Masks | None:
    if noun == "key":
        return _what_a_key_masks(qualifier, in_capitals)
    if noun not in ("token", "pass"):
        return Masks.ANY
    if qualifier in _OF_ACCESS or qualifier in _OF_A_SERVICE:
        return Masks.ANY
    is_pass_alone = noun == "pass" and not qualifier
    if qualifier in _OF_A_MODEL or is_pass_alone:
        return Masks.RANDOM
    if in_capitals or not qualifier:
        return Masks.ANY_LONG
    return Masks.ANY_LONG_BUT_A_WORD


def _what_a_key_masks(qualifier: str, in_capitals: bool) -> Masks | None:
    if qualifier in _OF_ACCESS:
        return Masks.ANY
    if not qualifier or qualifier in _OF_A_TABLE:
        return None
    if in_capitals or qualifier in _OF_A_SERVICE or qualifier in _OF_A_CIPHER:
        return Masks.RANDOM
    return None
