"""Gives the members of each batch in a dump their true state.

torch records each call of a batch and then a closing entry, all with the same sequence numbers. Only the closing entry
ever changes its state. The members stay `scheduled`, so they are also in a dump that holds active entries only.
"""

import itertools
import re
from collections import defaultdict
from dataclasses import dataclass, field

from flightrec.readers.flight_recorder.format import Dump, Entry, Status
from flightrec.readers.flight_recorder.parsing import index_stacks

_MAY_BE_OF_A_BATCH = re.compile(r"send|recv|coalesced$|_oop$")

_Call = list[Entry]  # One entry, or all the entries of one batch.


@dataclass
class Settled:
    """A dump's entries, after each batch has been given its true state."""

    entries: list[Entry]  # The collectives, and the open transfers that are in no batch.
    running: list[Entry] = field(default_factory=list)  # The transfers of each group's oldest open batch.
    in_a_batch: bool = False  # A batch of transfers is open, even if its members have left the ring.
    mixed: set[str] = field(default_factory=set)  # Groups with transfers.
    shifted: set[str] = field(default_factory=set)  # Groups in which transfers use up the collectives' numbers.


def settle_batches(dump: Dump) -> Settled:
    """Returns the dump's entries without the members of batches that only seem to be open."""
    if not _may_have_batches(dump.entries):
        return Settled(dump.entries)
    by_group: defaultdict[int, list[Entry]] = defaultdict(list)
    for entry in dump.entries:
        by_group[entry.pg_id].append(entry)
    settled = Settled([])
    gaps = _entries_before_gaps(dump.entries)
    for entries in by_group.values():
        _settle_group(dump, _calls_of(entries), gaps, settled)

    # This restores the dump's order across the groups.
    kept = set(map(id, settled.entries))
    settled.entries = [entry for entry in dump.entries if id(entry) in kept]
    return settled


def _may_have_batches(entries: list[Entry]) -> bool:
    """Returns False for most dumps, which have only plain collectives and are spared the work."""
    if not entries or entries[-1].backend == "gloo":
        return False
    names = {entry.profiling_name for entry in entries}
    if any(map(_MAY_BE_OF_A_BATCH.search, names)):
        return True
    # Completed entries have not been left out of such a dump, so a batch would show its closing entry.
    if entries[0].state == "completed":
        return False
    numbers = [(entry.pg_id, entry.seq) for entry in entries if entry.state != "completed"]
    return len(set(numbers)) < len(numbers)


def _entries_before_gaps(entries: list[Entry]) -> set[int]:
    """Returns the records whose next one may have been left out, if the dump holds active entries only."""
    if any(entry.state == "completed" for entry in entries):
        return set()
    present = {entry.record_id for entry in entries}
    return {number for number in present if number + 1 not in present}


def _calls_of(entries: list[Entry]) -> list[_Call]:
    """Returns one group's entries as calls. The entries of a batch are one call."""
    calls = [[entries[0]]]
    for before, entry in itertools.pairwise(entries):
        same_numbers = (before.seq, before.p2p_seq_id) == (entry.seq, entry.p2p_seq_id)
        same_kind = entry.closes_a_batch or entry.is_transfer == before.is_transfer
        if same_numbers and same_kind and not before.closes_a_batch:
            calls[-1].append(entry)
        else:
            calls.append([entry])
    return calls


def _settle_group(dump: Dump, calls: list[_Call], gaps: set[int], settled: Settled) -> None:
    name = calls[0][0].group
    status = dump.pg_status.get(str(calls[0][0].pg_id), Status())
    transfers = [call for call in calls if call[0].is_transfer]
    if _use_up_collective_numbers(transfers):
        settled.shifted.add(name)
    possible_members = gaps if _are_batched(transfers, status) else set()

    open_batches = []
    for call in calls:
        first = call[0]
        last = call[-1]
        is_oldest = first is dump.entries[0]
        is_cut_batch = is_oldest and _has_lost_its_members(first, has_transfers=bool(transfers))
        if not first.is_transfer and not is_cut_batch:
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

    if open_batches:
        # A group's batches run one after the other, so the later ones have not begun.
        *members, _closing = open_batches[0]
        settled.running += members
        settled.in_a_batch = True


def _settled_collective(call: _Call) -> list[Entry]:
    """Returns the entries to keep of one collective, or of one batch of them."""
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
    """Returns whether the ring has overwritten the members of the batch that its oldest entry closes."""
    if not oldest.closes_a_batch or oldest.record_id == 0:
        return False
    # Before torch 2.7 a batch of collectives has no members to begin with.
    return has_transfers or oldest.state == "completed"


def _use_up_collective_numbers(transfers: list[_Call]) -> bool:
    """Returns whether transfers count as collectives in this group's sequence numbers.

    In torch 2.3 every transfer does. In 2.4 every batch does, and leaves the transfers' own number as it was.
    """
    numbers = [call[0].p2p_seq_id for call in transfers]
    return 0 in numbers or len(set(numbers)) < len(numbers)


def _are_batched(transfers: list[_Call], status: Status) -> bool:
    """Returns whether anything shows that a group's transfers are issued in batches."""
    if not transfers:
        return False
    if any(len(call) > 1 for call in transfers):
        return True
    newest = transfers[-1][0]
    if newest.collective_seq_id is not None and _use_up_collective_numbers(transfers):
        return True
    completed = status.last_completed_collective
    if completed == status.last_enqueued_collective:
        # The group's last call has completed, and no transfer came later.
        return 0 < completed <= newest.p2p_seq_id
    # A transfer that the counter calls completed can be `scheduled` only as a member. Collectives share the counter.
    return completed != newest.seq and any(call[0].p2p_seq_id == completed for call in transfers)


def _is_only_member(entry: Entry, possible_members: set[int], status: Status) -> bool:
    """Tells a batch of one transfer that lacks its closing entry from an open `isend` or `irecv`.

    The two have the same fields.
    """
    if entry.retired or entry.state != "scheduled":
        return False
    stacks = index_stacks([entry]).distinct
    if stacks:
        return any(frame.name == "batch_isend_irecv" for frame in stacks[0])
    is_last_enqueued = entry.p2p_seq_id == status.last_enqueued_collective
    if is_last_enqueued and entry.p2p_seq_id != status.last_completed_collective:
        return False
    return entry.record_id in possible_members
