"""What one Flight Recorder dump says by itself, in few enough bytes to hold a whole job's."""

import operator
import re
from collections import Counter
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from flightrec.evidence.records import Call, Frame, Operands
from flightrec.readers.calls import op_named
from flightrec.readers.flight_recorder import Dump, Entry, settle, stacks_of

_TRANSFER = re.compile(r"(?P<op>send|recv)\w* (?P<own>\d+)(?:->|<-)(?P<peer>\d+)")
_LABEL = operator.attrgetter("pg_id", "process_group")
_NOT_CONTENT = ("process_group", "frames", "record_id", "p2p_seq_id")
_CONTENT = operator.attrgetter(*(name for name in Entry.__struct_fields__ if name not in _NOT_CONTENT))
_KEPT_ENTRIES = 512
_MOST_PENDING = 4096
_RUNNING_BATCH = -1  # As a call's `batch`. A batch of collectives has its sequence number there.
_MOST_KINDS = 256


class Series(msgspec.Struct, array_like=True):
    """A group's collectives, or the transfers with one peer that are still open."""

    group: str
    peer: int | None = None  # Within the group.
    sends: bool = False
    entered: int = 0
    open: list[int] = []  # Sequence numbers, oldest first.
    batched: bool = False  # It has a transfer in the batch that the group is running.

    @property
    def oldest_open(self) -> int | None:
        return self.open[0] if self.open else None


class Account(msgspec.Struct, array_like=True):
    backend: str
    members: dict[str, str]  # By group, with commas. Thousands of ranks have the same, so they are parsed later.
    descriptions: dict[str, str]
    series: list[Series]
    counters: dict[str, tuple[int, int]]  # Enqueued and completed, by group, where the row is known to be the group's.
    unlinked: list[int]  # The other rows' enqueued counters.
    mixed: set[str]  # Groups whose counters follow sends and receives too.
    shifted: set[str]  # Groups whose collectives' numbers count sends and receives too, and so differ between ranks.
    in_a_batch: bool
    # These two are msgpack, and equal ones are decoded once. A call's channel is an index into `series`.
    calls: bytes
    stacks: bytes
    timeout_s: float


_History = tuple[list[tuple[int, Series]], bytes, set[int]]  # Series, calls and mixed groups, with groups as numbers.
_histories: dict[object, _History] = {}


def account_of(dump: Dump) -> Account:
    """Ranks of one kind differ only in their groups' names, so the work is done once for each kind."""
    backend = dump.entries[-1].backend if dump.entries else ""
    labels = list(map(_LABEL, dump.entries))
    examples = dict(zip(labels, dump.entries, strict=True))
    groups = list(dict.fromkeys(entry.group for entry in examples.values()))
    numbers = {label: groups.index(entry.group) for label, entry in examples.items()}
    settled = settle(dump)
    running = settled.running[:_MOST_PENDING]
    entries = _trimmed(settled.entries)
    if running:
        # The analysis takes a rank's last calls for what holds it. The CPU may have queued more behind these.
        entries = entries + running
    if entries is not dump.entries:
        labels = list(map(_LABEL, entries))
    stacks, stack_indexes = stacks_of(entries)
    group_numbers = tuple(map(numbers.__getitem__, labels))
    key = group_numbers, stack_indexes, len(running), msgspec.msgpack.encode([*map(_CONTENT, entries)])
    if (known := _histories.get(key)) is None:
        if len(_histories) >= _MOST_KINDS:
            _histories.clear()
        known = _histories[key] = _history(entries, len(running), backend, group_numbers, stack_indexes)
    series, calls, mixed = known
    names = _names_of_rows(dump, {str(entry.pg_id): entry.group for entry in examples.values()})
    rows = {key: (row.last_enqueued_collective, row.last_completed_collective) for key, row in dump.pg_status.items()}
    described = {e.group: e.process_group[1] for e in examples.values() if isinstance(e.process_group, tuple)}
    return Account(
        backend=backend,
        members={name: config.members() for name, config in dump.pg_config.items()},
        descriptions={name: config.desc for name, config in dump.pg_config.items()} | described,
        series=[replace(own, group=groups[number]) for number, own in series],
        counters={names[key]: row for key, row in rows.items() if key in names},
        unlinked=[row[0] for key, row in rows.items() if key not in names],
        mixed=settled.mixed | {groups[number] for number in mixed},
        shifted=settled.shifted,
        in_a_batch=settled.in_a_batch,
        calls=calls,
        stacks=msgspec.msgpack.encode([[Frame(f.name, f.filename, f.line) for f in frames[:200]] for frames in stacks]),
        timeout_s=dump.entries[-1].timeout_ms / 1000 if dump.entries else 0.0,
    )


def _trimmed(entries: list[Entry]) -> list[Entry]:
    """The latest entries, and the older ones that are still open."""
    if len(entries) <= _KEPT_ENTRIES:
        return entries
    older = entries[:-_KEPT_ENTRIES]
    pending = [entry for entry in older if entry.state != "completed" and not entry.retired]
    return pending[:_MOST_PENDING] + entries[-_KEPT_ENTRIES:]


def _history(
    entries: list[Entry], running: int, backend: str, groups: Sequence[int], stacks: Sequence[int | None]
) -> _History:
    """The last `running` entries are the transfers of the batches that are running."""
    series: dict[tuple[int, int | None, bool], tuple[int, Series]] = {}
    ops = {name: op_named(name) for name in {entry.profiling_name for entry in entries}}
    shared = Counter((entry.pg_id, entry.seq) for entry in entries if not entry.is_p2p)
    calls, mixed = [], set()
    for position, (entry, group, stack) in enumerate(zip(entries, groups, stacks, strict=True)):
        op = ops[entry.profiling_name]
        # Gloo's entries stay `scheduled`. Elsewhere, one that is retired without completing has timed out.
        is_open = not entry.retired if backend == "gloo" else entry.state != "completed"
        transfer = _TRANSFER.search(entry.profiling_name) if entry.is_p2p or op in ("send", "recv") else None
        if transfer or entry.is_p2p:
            mixed.add(group)
            if not (transfer and is_open):
                continue
        key = (group, int(transfer["peer"][:9]), transfer["op"] == "send") if transfer else (group, None, False)
        index, own = series.get(key) or series.setdefault(key, (len(series), Series("", *key[1:])))
        seq = own.entered + 1 if transfer else entry.seq
        own.entered = max(own.entered, seq)
        if is_open and seq not in own.open[-1:]:
            own.open.append(seq)
        batch = seq if not transfer and shared[entry.pg_id, seq] > 1 else 0
        if position >= len(entries) - running:
            batch = _RUNNING_BATCH
            own.batched = True
        calls.append(Call(index, seq, op, torch_seq=entry.seq, stack=stack, batch=batch, operands=_operands(entry)))
    return [(key[0], own) for key, (_, own) in series.items()], msgspec.msgpack.encode(calls), mixed


def _operands(entry: Entry) -> Operands:
    dtype = entry.input_dtypes[0].lower() if entry.input_dtypes else ""
    inputs, outputs = entry.input_sizes, entry.output_sizes
    return Operands(dtype, len(inputs), len(outputs), inputs[:4], outputs[:4])


def _names_of_rows(dump: Dump, linked: dict[str, str]) -> dict[str, str]:
    """Only an entry links a row to a group. But both are numbered in the order of the groups' making."""
    keys = [*dump.pg_status, *dump.pg_config]
    if len(dump.pg_status) == len(dump.pg_config) and all(
        key.isascii() and key.isdecimal() and len(key) < 10 for key in keys
    ):
        in_order = dict(zip(sorted(dump.pg_status, key=int), sorted(dump.pg_config, key=int), strict=True))
        if linked.items() <= in_order.items():
            return in_order
    return linked
