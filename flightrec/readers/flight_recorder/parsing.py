"""Parses one dump, which is a pickle or JSON, and never runs code that it names."""

import io
import pickle
import re
from collections import defaultdict
from typing import Any, NamedTuple, NoReturn

import msgspec

from flightrec.readers.flight_recorder.format import Dump, Entry, StackEntry
from flightrec.readers.limits import DEEPEST_NESTING, Unreadable

_PICKLE_STARTS = tuple(pickle.PROTO + bytes([protocol]) for protocol in range(2, 6))
_JSON_KEYS = (
    b'"pg_config"',
    b'"pg_status"',
    b'"entries"',
    b'"collective_seq_id"',
    b'"comm_lib_version"',
    b'"nccl_comm_state"',
)
_TOO_MANY_BRACKETS = re.compile(rb"[\[{]{%d}" % DEEPEST_NESTING)
_PICKLE_BUFFER_BYTES = 1 << 20

Stack = tuple[StackEntry, ...]


class StackIndex(NamedTuple):
    distinct: list[Stack]
    indexes: tuple[int | None, ...]  # For each entry, where its stack is in `distinct`.


class _DataOnlyUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise Unreadable(f"is a pickle that would run code ({module[:40]}.{name[:40]}), so it is no dump")


def is_pickle(start: bytes) -> bool:
    return start.startswith(_PICKLE_STARTS)


def is_json_dump(start: bytes) -> bool:
    return start.lstrip().startswith(b"{") and any(key in start for key in _JSON_KEYS)


def parse(content: bytes) -> Dump:
    """Returns the dump. A pickle can ask for any amount of memory, so call this in a process that has limits."""
    try:
        if is_pickle(content):
            return _parse_pickle(content)
        return _parse_json(content)
    except Unreadable:
        raise
    except msgspec.ValidationError as error:
        raise Unreadable(f"is no Flight Recorder dump ({str(error)[:100]})") from None
    except RecursionError:
        raise Unreadable(f"is nested deeper than the limit of {DEEPEST_NESTING}") from None
    except MemoryError:
        raise Unreadable("asks for far more memory than any dump") from None
    except Exception:  # A damaged pickle raises nearly anything.
        raise Unreadable("is cut short or damaged") from None


def index_stacks(entries: list[Entry]) -> StackIndex:
    """Checks the entries' frames, and returns each distinct stack once."""
    try:
        return _index_stacks(entries)
    except (TypeError, RecursionError, msgspec.ValidationError):
        raise Unreadable("is no Flight Recorder dump (its frames are none)") from None


def _index_stacks(entries: list[Entry]) -> StackIndex:
    distinct: dict[Stack, int] = {}
    # Raw frames cannot be hashed. But a pickle has each frame once, so comparing two stacks of them is quick.
    seen_by_depth: defaultdict[int, list[tuple[object, int | None]]] = defaultdict(list)
    indexes = []
    for entry in entries:
        seen = seen_by_depth[len(entry.frames)]
        for frames, known_index in seen:
            if frames == entry.frames:
                indexes.append(known_index)
                break
        else:
            stack = msgspec.convert(entry.frames, Stack, strict=False)
            index = distinct.setdefault(stack, len(distinct)) if stack else None
            seen.append((entry.frames, index))
            indexes.append(index)
    return StackIndex(list(distinct), tuple(indexes))


def _parse_pickle(content: bytes) -> Dump:
    # Where it cannot peek, the unpickler reads each opcode by itself, and takes three times as long.
    stream = io.BufferedReader(io.BytesIO(content), _PICKLE_BUFFER_BYTES)
    loaded: Any = _DataOnlyUnpickler(stream).load()
    if isinstance(loaded, dict) and isinstance(loaded.get("pg_status"), dict):
        loaded["pg_status"] = {str(pg_id): status for pg_id, status in loaded["pg_status"].items()}
    return msgspec.convert(loaded, Dump, strict=False)


def _parse_json(content: bytes) -> Dump:
    if _TOO_MANY_BRACKETS.search(content):
        raise RecursionError
    return msgspec.json.decode(content, type=Dump, strict=False)
