"""Turns the symbol of a C++ function into its name, with the demangler of libstdc++."""

import ctypes
import functools
from collections.abc import Callable

_MANGLED_PREFIX = "_Z"


def demangle(symbol: str) -> str:
    """Returns the C++ name, or the symbol itself if it is not C++ or cannot be demangled here."""
    if not symbol.startswith(_MANGLED_PREFIX):
        return symbol
    cxa_demangle = _load_cxa_demangle()
    if cxa_demangle is None:
        return symbol
    name = cxa_demangle(symbol.encode(), None, None, None)
    if not name:
        return symbol
    return name.decode(errors="replace")


@functools.cache
def _load_cxa_demangle() -> Callable[[bytes, None, None, None], bytes | None] | None:
    try:
        function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except (OSError, AttributeError):
        return None
    # The names are never freed. The agent demangles only a few in each crash, and the programs end soon.
    function.restype = ctypes.c_char_p
    return function
