"""The parts of a dump that flightrec reads. The fields have torch's names."""

import functools
import re
from typing import Annotated, Any

import msgspec

from flightrec.readers.limits import MOST_RANKS, Unreadable

_SEND_OR_RECV = re.compile(r"(?:^|:)(?:send|recv)")
_INTEGER = re.compile(r"-?\d{1,12}")

_Number = Annotated[int, msgspec.Meta(ge=-1, le=1 << 62)]


class StackEntry(msgspec.Struct, frozen=True, gc=False):
    name: str = ""
    filename: str = ""
    line: int = 0


class Entry(msgspec.Struct, gc=False):
    """One recorded call."""

    record_id: int = 0  # Counts the entries of all groups.
    pg_id: _Number = 0
    process_group: tuple[str, str] | str = ""  # Its name, and in later releases its description too.
    collective_seq_id: _Number | None = None
    p2p_seq_id: int = 0
    seq_id: _Number = 0  # The only number before torch 2.4.
    profiling_name: str = ""
    input_sizes: tuple[tuple[_Number, ...], ...] = ()
    output_sizes: tuple[tuple[_Number, ...], ...] = ()
    input_dtypes: tuple[str, ...] = ()
    state: str = ""
    retired: bool = False
    is_p2p: bool = False
    timeout_ms: _Number = 0
    # These are most of a dump, and mostly the same few. So `index_stacks` checks each distinct stack once.
    frames: Any = ()

    @property
    def group(self) -> str:
        if isinstance(self.process_group, tuple):
            name, _description = self.process_group
        else:
            name = self.process_group
        return name or str(self.pg_id)

    @property
    def seq(self) -> int:
        number = self.seq_id if self.collective_seq_id is None else self.collective_seq_id
        return max(0, number)

    @property
    def backend(self) -> str:
        backend, colon, _ = self.profiling_name.partition(":")
        return backend if colon else "nccl"

    @property
    def is_transfer(self) -> bool:
        is_named_so = _SEND_OR_RECV.search(self.profiling_name) is not None
        return (self.is_p2p or is_named_so) and not self.closes_a_batch

    @property
    def closes_a_batch(self) -> bool:
        # A collective such as `allreduce_coalesced` is one call, and differs from a closing entry in having tensors.
        return self.profiling_name.endswith("coalesced") and not self.input_sizes


class Config(msgspec.Struct):
    """One group."""

    desc: str = ""
    ranks: str | list[int] = ""

    def members(self) -> str:
        """Returns the ranks with commas between them."""
        return _checked_members(str(self.ranks))


class Status(msgspec.Struct):
    """One group's counters."""

    last_enqueued_collective: _Number = -1
    last_completed_collective: _Number = -1


class Dump(msgspec.Struct):
    version: str
    pg_config: dict[str, Config] = {}  # By the group's name.
    pg_status: dict[str, Status] = {}  # By `pg_id`, which is the process's own number for the group.
    entries: list[Entry] = []


@functools.lru_cache(maxsize=64)
def _checked_members(text: str) -> str:
    ranks = list(map(int, _INTEGER.findall(text)))
    are_in_range = all(0 <= rank < MOST_RANKS for rank in ranks)
    if len(ranks) > MOST_RANKS or not are_in_range:
        raise Unreadable(f"names ranks past the limit of {MOST_RANKS}")
    return ",".join(map(str, ranks))
