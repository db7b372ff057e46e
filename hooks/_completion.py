"""Finds out which collectives have completed, from torch's own recorders.

No Work or tensor is kept, and no device is asked. The recorders are read only while the process enters nothing
new, so a busy job pays nothing.

A recorder has a row of counters for each group, and an entry for each recent call. It numbers calls in its own way,
so each group keeps torch's number (`torch_seq`) beside the tap's (`seq`).
"""

from __future__ import annotations

import itertools
import json
import operator
import time
from typing import Any

from . import _layout as layout
from ._groups import Group, Reading, SeqPairs
from ._ring import Ring

_DUMP_FUNCTION_NAMES = {
    "gloo": "_dump_fr_trace_json",
    "nccl": "_dump_nccl_trace_json",
}
_BEYOND_ANY_CALL = 1 << 62

_Row = dict[str, str]


class Completion:
    """Reads the recorders, and writes each group's count of completed collectives to the ring."""

    def __init__(self, ring: Ring, bindings: Any, hazards: list[None]) -> None:
        """`bindings` is `torch._C._distributed_c10d`. While `hazards` has an item, no recorder may be read."""
        self._header = ring.words
        self._hazards = hazards
        self._linked_gloo_rows: set[str] = set()
        self._calls_at_last_tick = 0
        self._dump_functions: dict[str, Any] = {}
        for backend, name in _DUMP_FUNCTION_NAMES.items():
            if hasattr(bindings, name):
                self._dump_functions[backend] = getattr(bindings, name)

    def link(self, group: Group) -> None:
        """Looks for a Gloo group's row. A row names no group, so it is the new one that has the group's number."""
        group.searches_left -= 1
        rows = self._read_rows("gloo")
        torch_seq = group.words[layout.G_TORCH_SEQ]
        new_rows = rows.keys() - self._linked_gloo_rows
        candidates = [key for key in new_rows if _last_enqueued(rows[key]) == torch_seq]
        if len(candidates) != 1:
            return
        (row,) = candidates
        group.row = row
        group.searches_left = 0
        self._linked_gloo_rows.add(row)

    def exact_is_wanted(self) -> bool:
        """Returns whether the agent has asked for an exact reading of the present stall, and has not yet had it."""
        stall = _stall_mark(self._header[layout.H_CALLS])
        is_asked_for = self._header[layout.H_EXACT_WANTED] == stall
        is_given = self._header[layout.H_EXACT_GIVEN] == stall
        return is_asked_for and not is_given

    def tick(self, groups: list[Group]) -> None:
        """Reads the recorders if nothing was entered since the last tick, or if the agent has asked."""
        calls = self._header[layout.H_CALLS]
        is_quiet = calls == self._calls_at_last_tick
        self._calls_at_last_tick = calls
        exact_is_wanted = self.exact_is_wanted()
        if not is_quiet and not exact_is_wanted:
            return
        for backend in self._dump_functions:
            unfinished = [group for group in _linked_groups(groups, backend) if _is_unfinished(group)]
            if unfinished:
                self._read_counters(backend, unfinished)
        if exact_is_wanted and self._read_gloo_entries(groups):
            self._header[layout.H_EXACT_GIVEN] = _stall_mark(calls)

    def _read_counters(self, backend: str, groups: list[Group]) -> None:
        # These come before the dump, because the dump does not cover a call that returns after it.
        calls = self._header[layout.H_CALLS]
        returned = [group.returned() for group in groups]
        rows = self._read_rows(backend)
        if calls != self._header[layout.H_CALLS]:
            return
        for group, pairs in zip(groups, returned, strict=True):
            if group.row not in rows:
                continue
            row = rows[group.row]
            reading = Reading(calls, _last_enqueued(row), _last_completed(row))
            self._note_progress(group, reading)
            self._apply(group, pairs, reading)

    def _note_progress(self, group: Group, reading: Reading) -> None:
        """Counts it as progress if the backend has finished something while nothing new was entered."""
        previous = group.last_reading
        group.last_reading = reading
        if previous is None or previous.calls != reading.calls:
            return
        if previous.completed != reading.completed:
            self._header[layout.H_COMPLETIONS] += 1
            self._header[layout.H_EXACT_GIVEN] = 0

    def _apply(self, group: Group, pairs: SeqPairs, reading: Reading) -> None:
        """Publishes as much as the reading proves."""
        last_seq, last_torch_seq = pairs[-1] if pairs else (0, layout.UNKNOWN)
        if group.words[layout.G_MIXED]:
            # NCCL's counters follow collectives and transfers at once, so they mean something only when they meet.
            if reading.enqueued == reading.completed and reading.completed > 0:
                group.words[layout.G_MIXED] = 0
                _publish(group, last_seq)
            return
        if pairs and reading.enqueued < last_torch_seq:
            return  # The recorder did not see the call, as under graph capture or a blocking wait.

        known = group.collectives[layout.C_COMPLETED]
        has_exact_reading = self._header[layout.H_EXACT_GIVEN] == _stall_mark(reading.calls)
        if has_exact_reading and group.backend_name == "gloo":
            _publish(group, known)  # The entries have settled it, and the counter must not overrule them.
        else:
            _publish(group, max(known, _last_seq_covered(pairs, reading.completed)))

    def _read_gloo_entries(self, groups: list[Group]) -> bool:
        """Publishes exactly what Gloo has completed. Returns False if that must be tried again.

        Gloo's counter names the call that finished last, and its two threads finish in any order. Only the entries
        settle that. Reading them holds the GIL for up to 50 ms, so it is done only when the agent asks.
        """
        gloo_groups = _linked_groups(groups, "gloo")
        if not gloo_groups:
            return True
        # Another backend might put device events in this recorder, and asking those can hang.
        if not all(group.numbered for group in groups):
            return True
        returned = [group.returned() for group in gloo_groups]
        dump = self._dump("gloo", entries=True)
        if dump is None:
            return False
        for group, pairs in zip(gloo_groups, returned, strict=True):
            _apply_entries(group, pairs, dump.get("entries", []))
        return True

    def _read_rows(self, backend: str) -> dict[str, _Row]:
        dump = self._dump(backend)
        if dump is None:
            return {}
        rows: dict[str, _Row] = dump.get("pg_status", {})
        return rows

    def _dump(self, backend: str, *, entries: bool = False) -> dict[str, Any] | None:
        """Returns the recorder's state, or None while another thread may be changing the maps that a dump walks."""
        dump_function = self._dump_functions.get(backend)
        if dump_function is None:
            return None
        only_active = False
        # This means `dump_function(entries, only_active) if not self._hazards else None`. It is built from lazy
        # iterators so that the test and the call are one step in C, between which no thread can start a hazard.
        # The binding then holds the GIL until it is done.
        is_safe = map(operator.not_, [self._hazards])
        arguments_if_safe = itertools.compress([(entries, only_active)], is_safe)
        text = next(itertools.starmap(dump_function, arguments_if_safe), None)
        if text is None:
            return None
        return dict(json.loads(text))


def _stall_mark(calls: int) -> int:
    """Returns the number by which the agent and the hooks name the stall after so many calls. 0 names none."""
    return calls + 1


def _last_enqueued(row: _Row) -> int:
    return int(row["last_enqueued_collective"])


def _last_completed(row: _Row) -> int:
    return int(row["last_completed_collective"])


def _linked_groups(groups: list[Group], backend: str) -> list[Group]:
    """Returns the groups of one backend whose rows are known."""
    return [group for group in groups if group.backend_name == backend and group.row is not None]


def _is_unfinished(group: Group) -> bool:
    if group.words[layout.G_MIXED]:
        return True
    completed = max(group.collectives[layout.C_COMPLETED], 0)
    return completed < group.collectives[layout.C_ENTERED]


def _apply_entries(group: Group, pairs: SeqPairs, entries: list[dict[str, Any]]) -> None:
    """Publishes that everything before the group's first pending entry has completed."""
    own_entries = [entry for entry in entries if str(entry["pg_id"]) == group.row]
    if not own_entries:
        return
    pending = [entry["op_id"] for entry in own_entries if not entry["retired"]]
    first_pending = min(pending, default=_BEYOND_ANY_CALL)
    _publish(group, _last_seq_covered(pairs, first_pending - 1))


def _last_seq_covered(pairs: SeqPairs, completed_torch_seq: int) -> int:
    """Returns the tap's number for the last collective that torch's number covers, or UNKNOWN if that is forgotten."""
    last_seq = layout.UNKNOWN
    for seq, torch_seq in pairs:
        if torch_seq > completed_torch_seq:
            return 0 if seq == 1 else last_seq
        last_seq = seq
    return max(last_seq, 0)


def _publish(group: Group, completed: int) -> None:
    if completed != layout.UNKNOWN:
        group.collectives[layout.C_COMPLETED] = completed
        group.collectives[layout.C_READ_NS] = time.monotonic_ns()
