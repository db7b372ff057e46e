"""The lines of a log that are worth parsing: its start, its end, and whatever is near a keyword."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from ahocorasick_rs import BytesAhoCorasick

from flightrec.readers.limits import LONGEST_LINE_BYTES, Unreadable

_AT_EACH_END = 256 << 10
_AROUND = 4 << 10
_LONGEST_PARSED = 8 << 10


class Scanner:
    def __init__(self, keywords: Sequence[str]) -> None:
        self._keywords = BytesAhoCorasick([keyword.encode() for keyword in keywords])

    def lines(self, chunks: Iterable[bytes], in_a_block: Callable[[], bool]) -> Iterator[tuple[int, str]]:
        """With their numbers. It reads on past a keyword for as long as the caller is `in_a_block`."""
        number, carried = 1, _AT_EACH_END
        for block, last in _whole_lines(chunks):
            # A progress bar ends its lines with a carriage return, and an editor does not count those.
            ending = b"\n" if b"\n" in block else b"\r"
            hits = [start for _, start, _ in self._keywords.find_matches_as_indexes(block)]
            ends = [max(0, len(block) - (_AT_EACH_END if last else _AROUND))]  # The next may start with a keyword.
            at = 0
            for start, end in ((0, carried), *((hit - _AROUND, hit + _AROUND) for hit in hits), (ends[0], len(block))):
                if start > at:
                    start = max(at, block.rfind(ending, at, start) + 1)  # noqa: PLW2901
                    number, at = number + block.count(ending, at, start), start
                while at < len(block) and (at < end or in_a_block()):
                    stop = block.find(ending, at) + 1 or len(block)
                    for piece in block[at:stop].rstrip(b"\r\n").split(b"\r"):
                        yield number, self._shortened(piece).decode(errors="replace")
                    number, at = number + (block[stop - 1 : stop] == ending), stop
            carried = _AROUND if hits and hits[-1] > len(block) - _AROUND else 0

    def _shortened(self, line: bytes) -> bytes:
        if len(line) <= _LONGEST_PARSED:
            return line
        hit = next((start for _, start, _ in self._keywords.find_matches_as_indexes(line)), 0)
        return (
            line[:_LONGEST_PARSED] if hit < _LONGEST_PARSED // 2 else line[:200] + line[hit - 200 :][:_LONGEST_PARSED]
        )


def _whole_lines(chunks: Iterable[bytes]) -> Iterator[tuple[bytes, bool]]:
    """Blocks that end where a line does, and whether each is the last."""
    held = b""
    for chunk in chunks:
        if len(held) > _AT_EACH_END and len(chunk) > _AT_EACH_END:
            cut = held.rfind(b"\n") + 1 or held.rfind(b"\r", 0, -1) + 1
            if cut:
                yield held[:cut], False
                held = held[cut:]
            elif len(held) > LONGEST_LINE_BYTES:
                raise Unreadable(f"has a line longer than the limit of {LONGEST_LINE_BYTES >> 20} MB")
        held += chunk
    yield held, True
