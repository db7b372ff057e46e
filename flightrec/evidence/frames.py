"""Whose code a frame is, and how a frame reads."""

import functools
import re
from collections.abc import Sequence

from flightrec.evidence.records import Frame
from flightrec.evidence.verdict import Site

_INSTALLED = re.compile(r"/(?:site|dist)-packages/(?P<package>[^/]+)")
_NEVER_THE_USERS = re.compile(
    r"^<(?!string>|stdin>)"  # Frozen modules and generated code.
    r"|/lib(?:64)?/python3[.\dt]*/(?!(?:site|dist)-packages/)"
    r"|/torchinductor_"
    r"|/(?:site|dist)-packages/torch/"
    r"|/torch/(?:distributed|nn|autograd|utils|cuda|_\w+)(?:/|\.py$)"  # A source checkout of torch.
    r"|/src/(?:accelerate|transformers|trl)/|/deepspeed/(?:comm|runtime)/|/jax/_src/"  # And of frameworks.
)
_CONSOLE_SCRIPT = re.compile(r"/bin/[^/.]+$")
_TEMPLATE = re.compile(r"<[^<>]*>")
_PARAMETERS = re.compile(r"(?<=[\w>\]])(?<!operator)\((?!anonymous).*")


@functools.lru_cache(maxsize=4096)
def _may_be_the_users(file: str) -> bool:
    return not _NEVER_THE_USERS.search(file)


def user_frames(frames: Sequence[Frame]) -> list[Frame]:
    """The frames of the user's own code, innermost first."""
    python = [f for f in frames if not f.native and _may_be_the_users(f.file)]
    python = [f for f in python if not _CONSOLE_SCRIPT.search(f.file)] or python
    # `python -c` is the user's only where it is all there is: multiprocessing starts its children so.
    files = [f for f in python if not f.file.startswith("<")] or python
    if own := [frame for frame in files if not _INSTALLED.search(frame.file)]:
        return own
    # The program itself is installed. Then its own package is the one that it starts in.
    packages = [match["package"] if (match := _INSTALLED.search(frame.file)) else "" for frame in files]
    return [frame for frame, package in zip(files, packages, strict=True) if package == packages[-1]]


def site_of(frames: Sequence[Frame]) -> Site | None:
    own = user_frames(frames)
    return Site(own[0].file, own[0].line, own[0].function) if own else None


def place(where: Site | Frame) -> str:
    """`train.py:41`. A library's file keeps its package, to tell it from the user's."""
    installed = _INSTALLED.search(where.file)
    name = where.file.rpartition("/")[2]
    if isinstance(where, Frame) and installed and installed["package"] != name:
        name = f"{installed['package']}/…/{name}"
    return f"{name}:{where.line}"


def folded(symbol: str) -> str:
    """A C++ name without its template arguments, parameters and symbol version."""
    symbol = symbol.partition("@")[0]
    count = 1
    while count:
        symbol, count = _TEMPLATE.subn("\0", symbol)
    return _PARAMETERS.sub("", symbol.replace("\0", "<…>"))
