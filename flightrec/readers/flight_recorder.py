"""One rank's dump from torch's Flight Recorder, as a pickle or as JSON."""

import functools
import io
import itertools
import pickle
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Annotated, Any, NoReturn

import msgspec

from flightrec.readers.limits import DEEPEST_NESTING, MOST_RANKS, Unreadable

_KEYS = (b"pg_config", b"pg_status", b"entries", b"collective_seq_id", b"comm_lib_version", b"nccl_comm_state")
_BRACKETS = re.compile(rb"[\[{]{%d}" % DEEPEST_NESTING)

_MAY_BE_OF_A_BATCH = re.compile(r"send|recv|coalesced$|_oop$")
_SEND_OR_RECV = re.compile(r"(?:^|:)(?:send|recv)")

_Number = Annotated[int, msgspec.Meta(ge=-1, le=1 << 62)]


class StackEntry(msgspec.Struct, frozen=True, gc=False):
    name: str = ""
    filename: str = ""
    line: int = 0


class Entry(msgspec.Struct, gc=False):
    record_id: int = 0  # Counts the entries of all groups.
    pg_id: _Number = 0
    process_group: tuple[str, str] | str = ""
    collective_seq_id: _Number | None = None
    p2p_seq_id: int = 0
    seq_id: _Number = 0  # Before torch 2.4.
    profiling_name: str = ""
    input_sizes: tuple[tuple[_Number, ...], ...] = ()
    output_sizes: tuple[tuple[_Number, ...], ...] = ()
    input_dtypes: tuple[str, ...] = ()
    state: str = ""
    retired: bool = False
    is_p2p: bool = False
    timeout_ms: _Number = 0
    frames: Any = ()  # Most of a dump, and mostly the same few. `stacks_of` checks each of those once.

    @property
    def group(self) -> str:
        return (self.process_group[0] if isinstance(self.process_group, tuple) else self.process_group) or str(
            self.pg_id
        )

    @property
    def seq(self) -> int:
        return max(0, self.seq_id if self.collective_seq_id is None else self.collective_seq_id)

    @property
    def backend(self) -> str:
        return self.profiling_name.partition(":")[0] if ":" in self.profiling_name else "nccl"

    @property
    def is_transfer(self) -> bool:
        is_named_so = _SEND_OR_RECV.search(self.profiling_name) is not None
        return (self.is_p2p or is_named_so) and not self.closes_a_batch

    @property
    def closes_a_batch(self) -> bool:
        """A collective such as `allreduce_coalesced` is one call, and differs from this in having tensors."""
        return self.profiling_name.endswith("coalesced") and not self.input_sizes


class Config(msgspec.Struct):
    desc: str = ""
    ranks: str | list[int] = ""

    def members(self) -> str:
        """With commas."""
        return _members(str(self.ranks))


@functools.lru_cache(maxsize=64)
def _members(text: str) -> str:
    ranks = list(map(int, re.findall(r"-?\d{1,12}", text)))
    if len(ranks) > MOST_RANKS or not all(0 <= rank < MOST_RANKS for rank in ranks):
        raise Unreadable(f"names ranks past the limit of {MOST_RANKS}")
    return ",".join(map(str, ranks))


class Status(msgspec.Struct):
    last_enqueued_collective: _Number = -1
    last_completed_collective: _Number = -1


class Dump(msgspec.Struct):
    version: str
    pg_config: dict[str, Config] = {}
    pg_status: dict[str, Status] = {}
    entries: list[Entry] = []


class _NoCode(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise Unreadable(f"is a pickle that would run code ({module[:40]}.{name[:40]}), so it is no dump")


def is_pickle(start: bytes) -> bool:
    return len(start) > 1 and start[0] == 0x80 and 2 <= start[1] <= 5


def is_dump(start: bytes) -> bool:
    return is_pickle(start) or (start.lstrip().startswith(b"{") and any(b'"%s"' % key in start for key in _KEYS))


def parse(content: bytes) -> Dump:
    """A pickle can ask for any amount of memory, so this is for a process that has limits."""
    try:
        dump = _unpickled(content) if is_pickle(content) else _decoded(content)
    except msgspec.ValidationError as error:
        raise Unreadable(f"is no Flight Recorder dump ({str(error)[:100]})") from None
    except RecursionError:
        raise Unreadable(f"is nested deeper than the limit of {DEEPEST_NESTING}") from None
    except MemoryError:
        raise Unreadable("asks for far more memory than any dump") from None
    except Unreadable:
        raise
    except Exception:  # A damaged pickle raises nearly anything.
        raise Unreadable("is cut short or damaged") from None
    return dump


def stacks_of(entries: list[Entry]) -> tuple[list[tuple[StackEntry, ...]], tuple[int | None, ...]]:
    """The distinct stacks, and each entry's among them. A pickle has each frame once, so comparing them is quick."""
    stacks: dict[tuple[StackEntry, ...], int] = {}
    by_depth: defaultdict[int, list[tuple[object, int | None]]] = defaultdict(list)
    indexes = []
    try:
        for entry in entries:
            seen = by_depth[len(entry.frames)]
            for frames, index in seen:  # noqa: B007
                if frames == entry.frames:
                    break
            else:
                stack = msgspec.convert(entry.frames, tuple[StackEntry, ...], strict=False)
                index = stacks.setdefault(stack, len(stacks)) if stack else None
                seen.append((entry.frames, index))
            indexes.append(index)
    except (TypeError, RecursionError, msgspec.ValidationError):
        raise Unreadable("is no Flight Recorder dump (its frames are none)") from None
    return list(stacks), tuple(indexes)


@dataclass
class Settled:
    """A dump's entries, after each batch has been given its true state.

    torch records each call of a batch and then a closing entry, all with the same sequence numbers. Only the closing
    entry ever changes its state. The members stay `scheduled`, so they are also in a dump of active entries only.
    """

    entries: list[Entry]  # The collectives, and the open transfers that are in no batch.
    running: list[Entry] = field(default_factory=list)  # The transfers of each group's oldest open batch.
    in_a_batch: bool = False  # A batch of transfers is open, even if its members have left the ring.
    mixed: set[str] = field(default_factory=set)  # Groups with transfers.
    shifted: set[str] = field(default_factory=set)  # Groups in which transfers use up the collectives' numbers.


def settle(dump: Dump) -> Settled:
    if not _may_have_batches(dump.entries):
        return Settled(dump.entries)
    by_group: defaultdict[int, list[Entry]] = defaultdict(list)
    for entry in dump.entries:
        by_group[entry.pg_id].append(entry)
    settled = Settled([])
    gaps = _entries_before_gaps(dump.entries)
    for entries in by_group.values():
        _settle_group(dump, _calls_of(entries), gaps, settled)
    kept = set(map(id, settled.entries))
    settled.entries = [entry for entry in dump.entries if id(entry) in kept]
    return settled


def _may_have_batches(entries: list[Entry]) -> bool:
    """Most dumps have only plain collectives, and this spares them the work."""
    if not entries or entries[-1].backend == "gloo":
        return False
    names = {entry.profiling_name for entry in entries}
    if any(map(_MAY_BE_OF_A_BATCH.search, names)):
        return True
    if entries[0].state == "completed":  # Then nothing is left out, and a batch would show its closing entry.
        return False
    numbers = [(entry.pg_id, entry.seq) for entry in entries if entry.state != "completed"]
    return len(set(numbers)) < len(numbers)


def _entries_before_gaps(entries: list[Entry]) -> set[int]:
    """In a dump of active entries only, the records whose next record may have been left out as completed."""
    if any(entry.state == "completed" for entry in entries):
        return set()
    present = {entry.record_id for entry in entries}
    return {number for number in present if number + 1 not in present}


def _calls_of(entries: list[Entry]) -> list[list[Entry]]:
    """One group's entries, with those of one batch together."""
    calls = [[entries[0]]]
    for before, entry in itertools.pairwise(entries):
        same_numbers = (before.seq, before.p2p_seq_id) == (entry.seq, entry.p2p_seq_id)
        same_kind = entry.closes_a_batch or entry.is_transfer == before.is_transfer
        if same_numbers and same_kind and not before.closes_a_batch:
            calls[-1].append(entry)
        else:
            calls.append([entry])
    return calls


def _settle_group(dump: Dump, calls: list[list[Entry]], gaps: set[int], settled: Settled) -> None:
    name = calls[0][0].group
    status = dump.pg_status.get(str(calls[0][0].pg_id), Status())
    transfers = [call for call in calls if call[0].is_transfer]
    if _use_up_collective_numbers(transfers):
        settled.shifted.add(name)
    possible_members = gaps if _are_batched(transfers, status) else set()
    open_batches = []
    for call in calls:
        first, last = call[0], call[-1]
        is_cut = first is dump.entries[0] and _has_lost_its_members(first, has_transfers=bool(transfers))
        if not first.is_transfer and not is_cut:
            settled.entries += _settled_collective(call)
            continue
        settled.mixed.add(name)
        if last.state == "completed":
            continue
        if last.closes_a_batch:
            open_batches.append(call)
        elif len(call) == 1 and not _is_only_member(first, possible_members, status):
            settled.entries.append(first)
        # What remains is a batch with no closing entry. It has completed or was never launched, so it is not open.
    if open_batches:  # A group's batches run one after the other, so the later ones have not begun.
        settled.running += open_batches[0][:-1]
        settled.in_a_batch = True


def _settled_collective(call: list[Entry]) -> list[Entry]:
    last = call[-1]
    if last.closes_a_batch:
        for member in call:
            member.state = last.state
            member.retired = last.retired
        return call
    # torch issues `_broadcast_oop` and `_reduce_oop` only as members, for an uneven all-gather or reduce-scatter.
    are_members = len(call) > 1 or last.profiling_name.endswith("_oop")
    never_changed = last.state == "scheduled" and not last.retired
    return [] if are_members and never_changed else call


def _has_lost_its_members(oldest: Entry, *, has_transfers: bool) -> bool:
    """Whether the ring has overwritten them. Before torch 2.7 a batch of collectives has no members to begin with."""
    if not oldest.closes_a_batch or oldest.record_id == 0:
        return False
    return has_transfers or oldest.state == "completed"


def _use_up_collective_numbers(transfers: list[list[Entry]]) -> bool:
    """In torch 2.3 every transfer does. In 2.4 every batch does, and leaves the transfers' own number as it was."""
    numbers = [call[0].p2p_seq_id for call in transfers]
    return 0 in numbers or len(set(numbers)) < len(numbers)


def _are_batched(transfers: list[list[Entry]], status: Status) -> bool:
    """Whether anything shows that a group's transfers are issued in batches."""
    if not transfers:
        return False
    if any(len(call) > 1 for call in transfers):
        return True
    newest = transfers[-1][0]
    if newest.collective_seq_id is not None and _use_up_collective_numbers(transfers):
        return True
    completed = status.last_completed_collective
    if completed == status.last_enqueued_collective:
        return 0 < completed <= newest.p2p_seq_id  # The group's last call has completed, and no transfer came later.
    # A transfer that the counter calls completed can be `scheduled` only as a member. Collectives share the counter.
    return completed != newest.seq and any(call[0].p2p_seq_id == completed for call in transfers)


def _is_only_member(entry: Entry, possible_members: set[int], status: Status) -> bool:
    """A batch of one transfer that lacks its closing entry has the same fields as an open `isend` or `irecv`."""
    if entry.retired or entry.state != "scheduled":
        return False
    stacks, _ = stacks_of([entry])
    if stacks:
        return any(frame.name == "batch_isend_irecv" for frame in stacks[0])
    is_last_enqueued = entry.p2p_seq_id == status.last_enqueued_collective
    if is_last_enqueued and entry.p2p_seq_id != status.last_completed_collective:
        return False
    return entry.record_id in possible_members


def _unpickled(content: bytes) -> Dump:
    # Where it cannot peek, the unpickler reads each opcode by itself, and takes three times as long.
    loaded: Any = _NoCode(io.BufferedReader(io.BytesIO(content), 1 << 20)).load()
    if isinstance(loaded, dict) and isinstance(loaded.get("pg_status"), dict):
        loaded["pg_status"] = {str(key): row for key, row in loaded["pg_status"].items()}
    return msgspec.convert(loaded, Dump, strict=False)


def _decoded(content: bytes) -> Dump:
    if _BRACKETS.search(content):
        raise RecursionError
    return msgspec.json.decode(content, type=Dump, strict=False)
