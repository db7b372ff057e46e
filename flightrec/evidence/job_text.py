"""The fields of the evidence that hold the job's own words, and changing them all."""

from collections.abc import Callable
from typing import Any, TypeVar

from msgspec.structs import replace

from flightrec.evidence import records

_T = TypeVar("_T")

_TEXT_FIELDS: dict[type, tuple[str, ...]] = {
    records.Capture: ("notes",),
    records.FileContext: ("ended_by",),
    records.DeadThread: ("name",),
    records.Fault: ("output", "thread_name"),
    records.Frame: ("source",),
    records.LateStacks: ("notes",),
    records.Process: ("notes", "phase"),
    records.Quote: ("text",),
    records.Raised: ("message",),
    records.ThreadStack: ("name",),
}
# These are most of a large capture, and hold none.
_WITHOUT_TEXT = {"ages_s", "calls", "channels", "child_of", "id"}


def with_job_text(record: _T, change: Callable[[str], str]) -> _T:
    """What does not change stays the same object, and what was shared stays shared."""
    changed: _T = _Rewriter(change).rewrite(record)
    return changed


class _Rewriter:
    def __init__(self, change: Callable[[str], str]) -> None:
        self._change = change
        self._tuples: dict[int, tuple[Any, ...]] = {}  # By the id of the original, which outlives this object.

    def rewrite(self, value: Any) -> Any:
        if isinstance(value, tuple):
            if id(value) not in self._tuples:
                self._tuples[id(value)] = self._rewrite_tuple(value)
            return self._tuples[id(value)]
        if isinstance(value, records.Record) and not isinstance(value, records.ThreadState):
            return self._rewrite_record(value)
        return value

    def _rewrite_tuple(self, items: tuple[Any, ...]) -> tuple[Any, ...]:
        rewritten = tuple(map(self.rewrite, items))
        is_same = all(new is old for new, old in zip(rewritten, items, strict=True))
        return items if is_same else rewritten

    def _rewrite_record(self, record: records.Record) -> records.Record:
        text_fields = _TEXT_FIELDS.get(type(record), ())
        changes = {}
        for name in record.__struct_fields__:
            old = getattr(record, name)
            if not old or name in _WITHOUT_TEXT:
                continue
            new = self._rewrite_text(old) if name in text_fields else self.rewrite(old)
            if new is not old:
                changes[name] = new
        return replace(record, **changes) if changes else record

    def _rewrite_text(self, text: str | tuple[str, ...]) -> str | tuple[str, ...]:
        new = self._change(text) if isinstance(text, str) else tuple(map(self._change, text))
        return text if new == text else new
