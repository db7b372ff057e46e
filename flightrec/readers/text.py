"""A file as UTF-8, however it was saved."""

import codecs
import gzip
import io
import itertools
import zlib
from collections.abc import Callable, Iterator
from typing import BinaryIO

from flightrec.readers.limits import LARGEST_DUMP_BYTES, Unreadable

_CHUNK_BYTES = 1 << 20
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


class _Counted(io.RawIOBase):
    def __init__(self, file: BinaryIO, on_read: Callable[[int], None]) -> None:
        self._file, self._on_read = file, on_read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "bytearray | memoryview") -> int:  # type: ignore[override]
        data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        self._on_read(len(data))
        return len(data)


class Content:
    """A file's bytes, unpacked. `head` is enough to tell its format by."""

    def __init__(self, file: BinaryIO, on_read: Callable[[int], None] = lambda _: None) -> None:
        buffered = io.BufferedReader(_Counted(file, on_read), 1 << 16)
        self.damage = ""
        packed = buffered.peek(2)[:2] == b"\x1f\x8b"
        self._rest = self._chunks(gzip.GzipFile(fileobj=buffered) if packed else buffered)
        self.head = next(self._rest, b"")
        self._encoding = _encoding_of(self.head)

    @property
    def start(self) -> bytes:
        head = self.head[:8192]
        return head.decode(self._encoding, "replace").encode() if self._encoding else head.removeprefix(codecs.BOM_UTF8)

    def text(self) -> Iterator[bytes]:
        chunks = itertools.chain([self.head.removeprefix(codecs.BOM_UTF8)], self._rest)
        if not self._encoding:
            return chunks
        decoder = codecs.getincrementaldecoder(self._encoding)("replace")
        return (decoder.decode(chunk).encode(errors="replace") for chunk in chunks)

    def whole(self) -> bytes:
        whole = bytearray()
        for chunk in self.text():
            whole += chunk
            if len(whole) > LARGEST_DUMP_BYTES:
                raise Unreadable(f"is larger than the limit of {LARGEST_DUMP_BYTES >> 20} MB")
        return bytes(whole)

    def _chunks(self, stream: io.BufferedIOBase) -> Iterator[bytes]:
        chunk = bytearray()
        try:
            while piece := stream.read1(_CHUNK_BYTES):
                chunk += piece
                if len(chunk) >= _CHUNK_BYTES:
                    yield bytes(chunk)
                    chunk.clear()
        except (EOFError, zlib.error, gzip.BadGzipFile):
            self.damage = "is a damaged gzip file, so only its start was read"
        yield bytes(chunk)


def _encoding_of(head: bytes) -> str:
    """Empty for UTF-8, and for anything that is no text."""
    for mark, name in _MARKS:
        if head.startswith(mark):
            return name
    even, odd = head[:2000:2], head[1:2000:2]
    if len(odd) >= 8 and odd.count(0) > 0.7 * len(odd) and even.count(0) < 0.1 * len(even):
        return "utf-16-le"
    return "utf-16-be" if len(odd) >= 8 and even.count(0) > 0.7 * len(even) and odd.count(0) < 0.1 * len(odd) else ""
