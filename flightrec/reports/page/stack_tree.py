"""The section "All ranks' stacks": one stack of each rank, merged into a tree that starts at the outermost frame."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from flightrec.evidence.records import Capture, Fault, Frame, Process, ProcessId
from flightrec.reports.page.frames import ShownFrame, shown_frames
from flightrec.reports.threads import has_python_frames, shown_threads

_MOST_STACKS = 40
# Only the earliest faults decide which thread of a rank is shown. Later ones mostly follow from them.
_MOST_FAULTS = 64


@dataclass(frozen=True)
class Branch:
    """Frames that some ranks have in common, and the branches into which their stacks then part."""

    ranks: list[int]
    frames: list[ShownFrame]
    children: list["Branch"]
    blamed: bool  # Every one of its ranks is a culprit.


@dataclass(frozen=True)
class StackTree:
    branches: list[Branch]
    stacks_left_out: int


class _SharedStack(NamedTuple):
    frames: list[ShownFrame]  # The outermost is first.
    ranks: list[int]


def stack_tree(capture: Capture, blamed: set[int]) -> StackTree:
    """Returns the tree of the culprits' stacks and the commonest other ones."""
    ranks_by_stack = _ranks_by_stack(capture)

    def culprits_then_commonest(frames: tuple[Frame, ...]) -> tuple[bool, int]:
        ranks = ranks_by_stack[frames]
        return blamed.isdisjoint(ranks), -len(ranks)

    stacks = []
    for frames in sorted(ranks_by_stack, key=culprits_then_commonest)[:_MOST_STACKS]:
        outermost_first = list(reversed(shown_frames(frames)))
        stacks.append(_SharedStack(outermost_first, ranks_by_stack[frames]))

    left_out = len(ranks_by_stack) - len(stacks)
    return StackTree(_branches(stacks, blamed), left_out)


def _ranks_by_stack(capture: Capture) -> dict[tuple[Frame, ...], list[int]]:
    first_faults: dict[ProcessId, Fault] = {}
    for fault in capture.faults[:_MOST_FAULTS]:
        first_faults.setdefault(fault.id, fault)

    ranks_by_stack: defaultdict[tuple[Frame, ...], list[int]] = defaultdict(list)
    for process in capture.processes:
        if process.rank is None:
            continue
        frames = _most_telling_stack(process, first_faults.get(process.id))
        if frames:
            ranks_by_stack[frames].append(process.rank)
    return ranks_by_stack


def _most_telling_stack(process: Process, fault: Fault | None) -> tuple[Frame, ...]:
    """Returns where the rank failed, or else the thread that made its last call, or else its main thread."""
    if fault is not None and fault.exceptions:
        return fault.exceptions[0].frames

    main_tid = process.id.pid
    caller_tid = _tid_of_last_call(process)
    candidates = [caller_tid, main_tid]
    if fault is not None and fault.how == "signal":
        candidates.insert(0, fault.thread)

    threads = [thread for _, thread in shown_threads(process) if thread.frames]
    for tid in candidates:
        stacks = [thread.frames for thread in threads if thread.tid == tid]
        for frames in stacks:
            if has_python_frames(frames):
                return _without_interpreter_start(frames)
        # A call may come from a native worker, such as autograd's. The main thread then says more than that one.
        is_a_native_worker = tid == caller_tid and tid != main_tid
        if stacks and not is_a_native_worker:
            return stacks[0]
    return ()


def _tid_of_last_call(process: Process) -> int:
    """Returns the thread that made the rank's last recorded call, or 0."""
    ring = process.ring
    if ring is None or not ring.calls:
        return 0
    return ring.thread_of(ring.calls[-1])


def _without_interpreter_start(frames: tuple[Frame, ...]) -> tuple[Frame, ...]:
    """Returns the stack as far out as its outermost Python frame."""
    end = len(frames)
    while frames[end - 1].native:
        end -= 1
    return frames[:end]


def _branches(stacks: list[_SharedStack], blamed: set[int]) -> list[Branch]:
    """Returns a branch for each distinct first frame, with the culprits' and then the rarest on top."""
    by_first_frame: defaultdict[ShownFrame, list[_SharedStack]] = defaultdict(list)
    for stack in stacks:
        if stack.frames:
            by_first_frame[stack.frames[0]].append(stack)

    branches = [_branch(alike, blamed) for alike in by_first_frame.values()]
    return sorted(branches, key=lambda branch: (blamed.isdisjoint(branch.ranks), len(branch.ranks)))


def _branch(stacks: list[_SharedStack], blamed: set[int]) -> Branch:
    common = _common_frames(stacks)
    ranks = []
    remainders = []
    for stack in stacks:
        ranks.extend(stack.ranks)
        remainders.append(_SharedStack(stack.frames[len(common) :], stack.ranks))
    return Branch(
        ranks=ranks,
        frames=common,
        children=_branches(remainders, blamed),
        blamed=blamed.issuperset(ranks),
    )


def _common_frames(stacks: list[_SharedStack]) -> list[ShownFrame]:
    """Returns the frames with which all of the stacks start."""
    frame_lists = [stack.frames for stack in stacks]
    common = []
    for frames_at_depth in zip(*frame_lists, strict=False):
        if len(set(frames_at_depth)) > 1:
            break
        common.append(frames_at_depth[0])
    return common
