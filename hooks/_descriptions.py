"""What the descriptions of exceptions and of tasks share: their frames, and the files that hold them."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Iterable
from types import FrameType

Json = dict[str, object]


def describe_frames(walk: Iterable[tuple[FrameType, int]]) -> list[Json]:
    return [describe_frame(frame.f_code.co_name, frame.f_code.co_filename, line) for frame, line in walk]


def describe_frame(function: str, file: str, line: int | None) -> Json:
    return {"function": function, "file": file, "line": line or 0}


def replace_file(path: str, descriptions: list[Json]) -> None:
    """Writes the file whole or not at all. The hooks cannot import the writer in `flightrec.runtime`."""
    draft = f"{path}.{threading.get_native_id()}"
    try:
        with open(draft, "wb") as file:
            file.write(encode(descriptions))
        os.rename(draft, path)
    except OSError:
        os.unlink(draft)
        raise


def encode(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")
