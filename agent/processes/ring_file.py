"""Raw access to a ring's file: its bytes, its words and its stored texts. `hooks.layout` says what is where."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import msgspec

from flightrec.hooks import layout

_T = TypeVar("_T")

_WORD_BYTES = 8

# Reading a ring raises one of these if something has overwritten it or cut it short.
DAMAGE = (OSError, ValueError, LookupError, TypeError, msgspec.MsgspecError)


class RingFile:
    """Reads with pread and not through a mapping, so that a file that is cut short gives an error and no SIGBUS."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = path.open("r+b", buffering=0)

    def is_open_as(self, descriptor_link: Path) -> bool:
        """Returns whether a link in /proc/PID/fd leads to this very file."""
        try:
            # The name is checked first, because `stat` on another of the job's files could hang.
            if not os.readlink(descriptor_link).startswith(str(self._path)):
                return False
            return os.path.samestat(descriptor_link.stat(), os.fstat(self._file.fileno()))
        except OSError:
            return False

    def read_bytes(self, offset: int, size: int) -> bytes:
        content = os.pread(self._file.fileno(), size, offset)
        if len(content) != size:
            raise ValueError(f"{self._path.name} is cut short")
        return content

    def read_words(self, offset: int, count: int) -> Sequence[int]:
        content = self.read_bytes(offset, count * _WORD_BYTES)
        return memoryview(content).cast("q")

    def read_text(self, text_offset: int, kind: type[_T]) -> _T:
        """Returns the value that is stored as JSON at this offset of the text area."""
        start = layout.TEXT_AT + text_offset
        length_bytes = layout.TEXT_LENGTH.size
        (length,) = layout.TEXT_LENGTH.unpack(self.read_bytes(start, length_bytes))
        text = self.read_bytes(start + length_bytes, min(length, layout.TEXT_BYTES))
        return msgspec.json.decode(text, type=kind)

    def write_header_word(self, index: int, value: int) -> None:
        word = memoryview(bytearray(_WORD_BYTES)).cast("q")
        word[0] = value
        os.pwrite(self._file.fileno(), word, index * _WORD_BYTES)


def none_if_unknown(word: int) -> int | None:
    """Returns the word's value. The writer stores a negative number for one that it does not know."""
    return None if word < 0 else word
