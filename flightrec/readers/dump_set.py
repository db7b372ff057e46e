"""A job's Flight Recorder dumps together, as ranks with rings."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from flightrec.evidence.records import Call, Channel, Frame, Group, Process, ProcessId, Ring
from flightrec.readers.calls import group_of
from flightrec.readers.dump_ring import Account, Series
from flightrec.readers.limits import MOST_RANKS

_NUMBER = re.compile(r"(\d{1,30})(?:\.[A-Za-z]\w*)*$")
_WITH_A_ROOT = ("broadcast", "reduce", "scatter", "gather")  # One member can finish these long before another.
_WITH_EQUAL_INPUTS = ("all_reduce", "broadcast", "reduce")


def ranks_of_files(names: Sequence[str], size: int) -> list[int | None]:
    """The body names no rank. A prefix may end in digits itself, and then the numbers are too large for the job."""
    digits = [match[1] if (match := _NUMBER.search(os.path.basename(name))) else "" for name in names]
    common = os.path.commonprefix([text[:-1] for text in digits if text])  # noqa: RUF071
    fits = (n for n in range(len(common) + 1) if all(int(text[n:]) < (size or MOST_RANKS) for text in digits if text))
    cut = next(fits, 0)
    return [int(text[cut:]) if text and int(text[cut:]) < MOST_RANKS else None for text in digits]


def world_size(accounts: Sequence[Account]) -> int:
    """0 if no dump lists the default group."""
    default = {text for a in accounts for name, text in a.members.items() if a.descriptions.get(name) == "default_pg"}
    return max((text.count(",") + 1 for text in default if text), default=0)


def processes_of(accounts: Mapping[int, Account]) -> list[Process]:
    shifted: set[str] = set()
    for account in accounts.values():
        shifted |= account.shifted
    if shifted:
        accounts = {rank: _with_open_collectives_only(account, shifted) for rank, account in accounts.items()}
    job = _Job(accounts)
    return [job.process(rank, account) for rank, account in sorted(accounts.items())]


def _with_open_collectives_only(account: Account, groups: Collection[str]) -> Account:
    """Where torch's numbers differ between ranks, the open collectives are numbered from 1, as open transfers are."""
    all_series = list(account.series)
    new_numbers: dict[int, dict[int, int]] = {}
    for index, series in enumerate(account.series):
        if series.peer is None and series.group in groups:
            numbers = {old: new for new, old in enumerate(series.open, 1)}
            new_numbers[index] = numbers
            all_series[index] = replace(series, entered=len(numbers), open=list(numbers.values()))
    calls = []
    for call in msgspec.msgpack.decode(account.calls, type=list[Call]):
        if call.channel not in new_numbers:
            calls.append(call)
        elif call.seq in new_numbers[call.channel]:
            calls.append(replace(call, seq=new_numbers[call.channel][call.seq]))
    return replace(account, series=all_series, calls=msgspec.msgpack.encode(calls))


def _is_queued(account: Account) -> bool:
    return account.in_a_batch or any(series.open for series in account.series)


def _global_rank(group: Group, peer: int) -> int:
    members = group.ranks()
    return members[peer] if peer < len(members) else peer


def _unanswered_peers(group: Group, accounts: Mapping[int, Account]) -> dict[int, set[int]]:
    """For each rank that is running a batch, its peers that have no transfer open to match it."""
    open_transfers = set()
    batched = []
    for rank, account in accounts.items():
        for series in account.series:
            if series.group == group.name and series.peer is not None:
                transfer = rank, _global_rank(group, series.peer), series.sends
                open_transfers.add(transfer)
                if series.batched:
                    batched.append(transfer)
    unanswered: defaultdict[int, set[int]] = defaultdict(set)
    for rank, peer, sends in batched:
        if (peer, rank, not sends) not in open_transfers:
            unanswered[rank].add(peer)
    return unanswered


def _peers_in_doubt(unanswered: Mapping[int, set[int]], queued: set[int]) -> dict[int, set[int]]:
    """For each rank, the peers that wait for nothing and may well have done their part in its batch.

    A batch stays open until its last transfer completes, so it shows only that one of its peers is behind.
    """
    surely_behind: set[int] = set()
    for peers in unanswered.values():
        if len(peers) == 1:
            surely_behind |= peers - queued
    in_doubt = {}
    for rank, peers in unanswered.items():
        idle = peers - queued
        if surely_behind or len(idle) > 1:
            in_doubt[rank] = idle - surely_behind
    return in_doubt


def _demand(call: Call) -> tuple[str, object]:
    """What must be equal on all members for the call to complete."""
    return call.op, call.operands.input_shapes if call.op in _WITH_EQUAL_INPUTS else None


class _Job:
    def __init__(self, accounts: Mapping[int, Account]) -> None:
        self._calls = functools.cache(msgspec.msgpack.Decoder(tuple[Call, ...]).decode)
        self._stacks = functools.cache(msgspec.msgpack.Decoder(tuple[tuple[Frame, ...], ...]).decode)
        texts = {text for account in accounts.values() for text in account.members.values()}
        lists = {text: [int(n) for n in text.split(",") if n] for text in texts}
        self._size = max([*accounts, *(rank for ranks in lists.values() for rank in ranks)]) + 1
        self._mixed = {name for account in accounts.values() for name in account.mixed}
        self._groups: dict[str, Group] = {}
        self._open: defaultdict[str, list[int]] = defaultdict(list)
        self._latest: defaultdict[str, int] = defaultdict(int)
        users: defaultdict[str, dict[int, Account]] = defaultdict(dict)
        for rank, account in accounts.items():
            for series in account.series:
                users[series.group][rank] = account
                if series.peer is None:
                    self._latest[series.group] = max(self._latest[series.group], series.entered)
                    self._open[series.group] += filter(None, [series.oldest_open])
        self._joined: defaultdict[int, list[str]] = defaultdict(list)
        for name, using in users.items():
            account = next(iter(using.values()))
            description = account.descriptions.get(name, "")
            # Gloo lists no group by name, and then a group is known by those that have used it.
            unlisted = range(self._size) if description == "default_pg" else sorted(using)
            members = lists.get(account.members.get(name, "")) or unlisted
            self._groups[name] = group_of(name, account.backend, members, description)
            for rank in members:
                self._joined[rank].append(name)
        queued = {rank for rank, account in accounts.items() if _is_queued(account)}
        self._in_doubt: dict[str, dict[int, set[int]]] = {}
        self._finished: dict[str, dict[int, str]] = {}
        for name, using in users.items():
            group = self._groups[name]
            unanswered = _unanswered_peers(group, using) if name in self._mixed else {}
            self._in_doubt[name] = _peers_in_doubt(unanswered, queued)
            self._finished[name] = self._finished_on_gloo(group, using) if group.backend == "gloo" else {}

    def _finished_on_gloo(self, group: Group, accounts: Mapping[int, Account]) -> dict[int, str]:
        """The ops, by number, that some member shows as open though all have entered alike and one has finished.

        Gloo wakes a call's waiter first and retires its entry after, so a dump that is taken between shows it as open.
        """
        members = []
        for account in accounts.values():
            for index, series in enumerate(account.series):
                if series.group == group.name and series.peer is None:
                    members.append((account.calls, index, series))
        if not members or len(members) < len(group.ranks()):
            return {}
        entered_by_all = min(series.entered for _, _, series in members)
        open_sets = [set(series.open) for _, _, series in members]
        disputed = set.union(*open_sets) - set.intersection(*open_sets)
        demands: defaultdict[int, set[tuple[str, object]]] = defaultdict(set)
        for calls, index in {(calls, index) for calls, index, _ in members}:
            for call in self._calls(calls):
                if call.channel == index and call.seq in disputed and call.seq <= entered_by_all:
                    demands[call.seq].add(_demand(call))
        return {seq: alike.pop()[0] for seq, alike in demands.items() if len(alike) == 1}

    def _without_finished(self, series: Series) -> Series:
        finished = self._finished[series.group]
        if series.peer is not None or not finished:
            return series
        return replace(series, open=[seq for seq in series.open if seq not in finished])

    def _may_be_waiting(self, rank: int, account: Account) -> bool:
        """For a rank whose open calls all seem to have finished. It was moving, so being behind is no fault in it."""
        entered = {}
        for series in account.series:
            if series.peer is None:
                entered[series.group] = series.entered
                if any(self._finished[series.group][seq] in _WITH_A_ROOT for seq in series.open):
                    return True
        return any(entered.get(name, 0) < self._latest[name] for name in self._joined[rank])

    def process(self, rank: int, account: Account) -> Process:
        all_series = [self._without_finished(series) for series in account.series]
        queued = account.in_a_batch or any(series.open for series in all_series)
        if not queued and _is_queued(account):
            queued = self._may_be_waiting(rank, account)
        channels = [self._channel(rank, series, account) for series in all_series]
        channels += self._idle_channels(rank, account, queued)
        ring = Ring(tuple(channels), calls=self._calls(account.calls), stacks=self._stacks(account.stacks))
        return Process(
            ProcessId(0, "", 0, rank), "sleeping", rank=rank, world_size=self._size, ring=ring, queued=queued
        )

    def _channel(self, rank: int, series: Series, account: Account) -> Channel:
        group = self._groups[series.group]
        if series.peer is not None:
            peer = _global_rank(group, series.peer)
            in_doubt = series.batched and peer in self._in_doubt[series.group].get(rank, ())
            return Channel(group, "send" if series.sends else "recv", 0 if in_doubt else series.entered, peer)
        if group.backend == "gloo":  # It retires a call that has timed out, so that says nothing.
            done = series.oldest_open - 1 if series.oldest_open else None
            return Channel(group, "collective", series.entered, None, done, None if done is None else 0.0)
        done = series.oldest_open - 1 if series.oldest_open else series.entered
        return Channel(group, "collective", series.entered, None, done, 0.0, timeout_s=account.timeout_s or None)

    def _idle_channels(self, rank: int, account: Account, queued: bool) -> Iterator[Channel]:
        """For groups in which the rank has no entries, since a dump may hold only those that are pending."""
        own = {series.group for series in account.series if series.peer is None}
        for name in (name for name in self._joined[rank] if name not in own and self._latest[name]):
            group, awaited = self._groups[name], min(self._open[name], default=None)
            enqueued, completed = account.counters.get(name, (-1, -1))
            if name in account.counters and name not in self._mixed:
                yield Channel(group, "collective", max(enqueued, 0), None, max(completed, 0), 0.0)
                continue
            never = not account.unlinked and name not in account.counters
            fits = name in self._mixed or (awaited or 0) - 1 in account.unlinked
            behind = awaited is not None and not queued and (fits or never)
            # Where nothing shows its count it is level with the rest, and so not blamed.
            count = (awaited or 1) - 1 if behind else self._latest[name]
            yield Channel(group, "collective", count, None, count)
