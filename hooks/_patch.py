"""Puts a hook around one of the job's functions."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_BuiltinFunctionType = type(len)  # This saves importing `types`.


def around(owner: Any, name: str, hook: Callable[..., Any]) -> None:
    """Makes `owner.name(*args)` call `hook(call, *args)`, where `call()` does what it did before."""
    original = getattr(owner, name)
    if type(original) is _BuiltinFunctionType:
        setattr(owner, name, _HookedBuiltin(original, hook))
    else:
        setattr(owner, name, _hook_function(original, hook))


class _HookedBuiltin:
    """Stands in for a built-in function. Like one, it does not bind when a class holds it, and it can be pickled."""

    def __init__(self, original: Any, hook: Callable[..., Any]) -> None:
        self._hook = hook
        self.__wrapped__ = original
        self.__name__ = original.__name__
        self.__qualname__ = original.__name__
        self.__doc__ = original.__doc__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._hook(lambda: self.__wrapped__(*args, **kwargs), *args)

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        import pkgutil

        full_name = f"{self.__wrapped__.__module__}:{self.__name__}"
        return pkgutil.resolve_name, (full_name,)


def _hook_function(original: Any, hook: Callable[..., Any]) -> Callable[..., Any]:
    def hooked(*args: Any, **kwargs: Any) -> Any:
        return hook(lambda: original(*args, **kwargs), *args)

    # These are copied by hand, because `functools` is slow to import.
    hooked.__name__ = original.__name__
    hooked.__qualname__ = original.__qualname__
    hooked.__doc__ = original.__doc__
    return hooked
