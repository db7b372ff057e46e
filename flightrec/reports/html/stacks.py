"""Stacks for the page: all ranks' in one tree, and every thread of each kind of rank."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field

from flightrec.evidence.frames import folded, place, user_frames
from flightrec.evidence.records import Capture, Frame, Process, ProcessId
from flightrec.reports.text import threads_of

_MOST_FRAMES = 90
_MOST_STACKS = 40
_MOST_THREADS = 32
_MOST_KINDS = 200
_FRAME_BUDGET = 7000  # With the cuts on each text, this keeps the page under 5 MB.


@dataclass(frozen=True)
class Shown:
    function: str
    where: str
    source: str
    kind: str  # own, library or native.


@dataclass
class Branch:
    ranks: list[int] = field(default_factory=list)
    frames: list[Shown] = field(default_factory=list)
    children: list["Branch"] = field(default_factory=list)
    blamed: bool = False


@dataclass
class Kind:
    """Ranks whose threads, children and notes are all equal."""

    processes: list[Process]
    threads: list[tuple[str, int, list[Shown]]]  # A title, how many there are like it, and the frames.
    notes: list[str]
    blamed: bool

    @property
    def ranks(self) -> list[int]:
        return [process.rank for process in self.processes if process.rank is not None]


def shown(frames: Sequence[Frame]) -> list[Shown]:
    own, half = set(user_frames(frames)), _MOST_FRAMES // 2
    if len(frames) > _MOST_FRAMES:
        frames = (*frames[:half], Frame(f"({len(frames) - 2 * half} frames left out)", native=True), *frames[-half:])
    return [
        Shown(folded(f.function)[:110], (f.library or f.file).rpartition("/")[2][:50], "", "native")
        if f.native
        else Shown(f.function[:60], place(f)[:70], f.source[:120], "own" if f in own else "library")
        for f in frames
    ]


def tree(capture: Capture, blamed: Container[int]) -> tuple[list[Branch], int]:
    """Outermost frame first, and the odd ones out on top. Also how many kinds of stack are left out."""
    equal: defaultdict[tuple[Frame, ...], list[int]] = defaultdict(list)
    for process in capture.processes:
        if process.rank is not None and (frames := _stack_that_matters(capture, process)):
            equal[frames].append(process.rank)
    ordered = sorted(equal.items(), key=lambda item: (not any(r in blamed for r in item[1]), -len(item[1])))
    stacks = [(shown(frames)[::-1], ranks) for frames, ranks in ordered[:_MOST_STACKS]]
    return _branches(stacks, blamed), max(0, len(ordered) - _MOST_STACKS)


def _stack_that_matters(capture: Capture, process: Process) -> tuple[Frame, ...]:
    fault = next((fault for fault in capture.faults[:64] if fault.id == process.id), None)
    if fault is not None and fault.exceptions:
        return fault.exceptions[0].frames
    issuer = process.ring.thread_of(process.ring.calls[-1]) if process.ring and process.ring.calls else 0
    wanted = [*([fault.thread] if fault and fault.how == "signal" else []), issuer, process.id.pid]
    threads = [thread for _, thread in threads_of(process)]
    for tid in wanted:
        looks = [t.frames for t in threads if t.tid == tid and t.frames]
        with_python = [frames for frames in looks if not all(frame.native for frame in frames)]
        if with_python or (looks and (tid != issuer or tid == process.id.pid)):
            frames = (with_python or looks)[0]
            outermost = max((at for at, frame in enumerate(frames) if not frame.native), default=len(frames))
            return frames[: outermost + 1]  # Without the interpreter's own start.
    return ()


def _branches(stacks: list[tuple[list[Shown], list[int]]], blamed: Container[int]) -> list[Branch]:
    by_first: defaultdict[Shown, list[tuple[list[Shown], list[int]]]] = defaultdict(list)
    for frames, ranks in stacks:
        if frames:
            by_first[frames[0]].append((frames, ranks))
    branches = []
    for same in by_first.values():
        columns = list(zip(*(frames for frames, _ in same), strict=False))
        shared = next((at for at, column in enumerate(columns) if len(set(column)) > 1), len(columns))
        ranks = [rank for _, each in same for rank in each]
        children = _branches([(frames[shared:], each) for frames, each in same], blamed)
        branches.append(Branch(ranks, same[0][0][:shared], children, all(rank in blamed for rank in ranks)))
    return sorted(branches, key=lambda branch: (not any(r in blamed for r in branch.ranks), len(branch.ranks)))


def kinds(capture: Capture, blamed: Container[int]) -> tuple[list[Kind], int]:
    """And how many processes are left out."""
    children: defaultdict[ProcessId | None, list[Process]] = defaultdict(list)
    for process in capture.processes:
        children[process.child_of].append(process)
    alike: defaultdict[object, list[Process]] = defaultdict(list)
    for process in children[None]:
        family = (process, *children.get(process.id, ()))
        looks = tuple((frozenset(t.frames for _, t in threads_of(p)), p.notes) for p in family)
        alike[looks, process.state == "stopped", process.rank in blamed, process.rank is None and process.id].append(
            process
        )
    found, budget = [], _FRAME_BUDGET
    for same in sorted(alike.values(), key=lambda same: (same[0].rank not in blamed, len(same) == 1, len(same)))[
        :_MOST_KINDS
    ]:
        family = (same[0], *children.get(same[0].id, ()))
        threads = list(_threads(family))[:_MOST_THREADS] if budget > 0 else []
        budget -= sum(len(frames) for *_, frames in threads)
        notes = list(dict.fromkeys(note[:300] for process in family for note in process.notes))[:8]
        notes += ["Its stacks are left out, to keep this page small: see report.txt."] * (
            not threads and bool(same[0].stacks)
        )
        found.append(Kind(same, threads, notes, same[0].rank in blamed))
    return found, len(children[None]) - sum(len(kind.processes) for kind in found)


def _threads(family: Sequence[Process]) -> Iterator[tuple[str, int, list[Shown]]]:
    equal: defaultdict[tuple[bool, tuple[Frame, ...]], list[str]] = defaultdict(list)
    for process in family:
        for title, thread in threads_of(process):
            child = process.child_of is not None
            equal[child, thread.frames].append(f"child pid {process.id.pid}: {title}" if child else title)
    for (_, frames), titles in sorted(equal.items(), key=lambda item: all(frame.native for frame in item[0][1])):
        yield titles[0][:120], len(titles), shown(frames)
