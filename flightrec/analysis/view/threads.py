"""Reads the threads of one process, and chooses the one that speaks for it."""

import re
from collections import Counter

from flightrec.analysis.view.memo import Memo
from flightrec.evidence.frames import site_of, user_frames
from flightrec.evidence.records import Call, Frame, Process, Stacks, ThreadState
from flightrec.evidence.verdict import Site

Stack = tuple[Frame, ...]

# The hooks' thread asks for the GIL four times a second.
_GIL_STARVED_S = 1.0
_JAX_CALLBACK = re.compile(r"/jax/_src/(?:callback|debugging)\.py$")


class Threads:
    """The threads of one process, by its stack samples and by the kernel."""

    def __init__(self, process: Process, memo: Memo) -> None:
        self._process = process
        self._memo = memo
        self._samples = self._python_samples()
        # The thread that has kept the GIL from every other.
        self.gil_holder = self._find_gil_holder()
        # The threads that wait for each other's mutexes, each with the one that it waits for.
        self.mutex_cycle = self._find_mutex_cycle()
        # The thread whose stack says what the process is doing.
        self.chosen_tid = self._choose_thread()

    def python_stacks(self, tid: int) -> list[Stack]:
        """Returns a thread's Python frames in each sample that has any."""
        stacks = []
        for sample in self._samples:
            for thread in sample.threads:
                if thread.tid != tid:
                    continue
                frames = self._memo.call(_python_frames, thread.frames)
                if frames:
                    stacks.append(frames)
        return stacks

    def native_frames(self, tid: int) -> Stack:
        """Returns what a thread has called below its innermost Python frame, from the first tool to say."""
        for sample in self._process.stacks:
            if not sample.native:
                continue
            for thread in sample.threads:
                if thread.tid == tid:
                    return self._memo.call(_below_interpreter, thread.frames)
        return ()

    def site(self, tid: int) -> Site | None:
        """Returns the user's line that a thread is on, from the first sample that shows one."""
        for sample in self._process.stacks:
            for thread in sample.threads:
                if thread.tid != tid:
                    continue
                site = site_of(thread.frames)
                if site is not None:
                    return site
        return None

    def state(self, tid: int) -> ThreadState | None:
        """Returns what the kernel says of a thread."""
        for thread in self._process.threads:
            if thread.tid == tid:
                return thread
        return None

    def _python_samples(self) -> list[Stacks]:
        """Returns the sampler's samples, which compare with each other. A tracer's serve only if there are none."""
        samples = [sample for sample in self._process.stacks if self._has_python_frames(sample)]
        of_the_sampler = [sample for sample in samples if not sample.native]
        return of_the_sampler or samples

    def _has_python_frames(self, sample: Stacks) -> bool:
        return any(self._memo.call(_python_frames, thread.frames) for thread in sample.threads)

    def _find_gil_holder(self) -> int | None:
        if not _is_starved_of_gil(self._process):
            return None
        if is_halted(self._process):
            return None

        holders = {_thread_with_gil(sample) for sample in self._samples}
        if holders == {None}:
            # A process's own dump does not name the holder. Every other Python thread sleeps, though.
            running = [thread.tid for thread in self._process.threads if thread.state == "running"]
            holders = {tid for tid in running if self.python_stacks(tid)}
        if len(holders) != 1:
            return None
        return holders.pop()

    def _find_mutex_cycle(self) -> dict[int, int]:
        holders = {thread.tid: thread.mutex_holder for thread in self._process.threads if thread.mutex_holder}
        for start in holders:
            cycle = _cycle_through(start, holders)
            if cycle:
                return cycle
        return {}

    def _choose_thread(self) -> int:
        if self.gil_holder is not None and self.python_stacks(self.gil_holder):
            return self.gil_holder
        for tid in self.mutex_cycle:
            if self.python_stacks(tid):
                return tid

        issuing_tid = self._issuing_thread()
        if issuing_tid:
            return issuing_tid
        callback_tid = self._callback_thread()
        if callback_tid:
            return callback_tid
        # The main thread has the id of its process.
        return self._process.id.pid

    def _issuing_thread(self) -> int | None:
        """Returns the thread that issues most collectives, of those that are still in the user's code."""
        ring = self._process.ring
        if ring is None:
            return None
        for call in self._memo.call(_one_call_of_each_thread, ring.calls, ring.stacks):
            tid = ring.thread_of(call)
            for stack in self.python_stacks(tid):
                if self._memo.call(user_frames, stack):
                    return tid
        return None

    def _callback_thread(self) -> int | None:
        """Returns a thread on which XLA has called the user's Python back, in every sample."""
        if not self._samples:
            return None
        in_each_sample = [self._threads_in_callbacks(sample) for sample in self._samples]
        in_every_sample = set.intersection(*in_each_sample)
        return min(in_every_sample, default=None)

    def _threads_in_callbacks(self, sample: Stacks) -> set[int]:
        return {thread.tid for thread in sample.threads if self._memo.call(_is_in_jax_callback, thread.frames)}


def is_halted(process: Process) -> bool:
    """Returns whether a process cannot run at all, whatever else it was doing."""
    return process.state in ("stopped", "exited")


def _is_starved_of_gil(process: Process) -> bool:
    """Returns whether the hooks' thread has gone without the GIL for several of its turns."""
    ring = process.ring
    if ring is None or ring.gil_age_s is None:
        return False
    return ring.gil_age_s >= _GIL_STARVED_S


def _cycle_through(start: int, holders: dict[int, int]) -> dict[int, int]:
    """Follows each thread to the holder of its mutex, and returns those links if they lead back to the start."""
    chain = {}
    tid = start
    while tid in holders and tid not in chain:
        chain[tid] = holders[tid]
        tid = holders[tid]
    if tid != start:
        return {}
    return chain


def _thread_with_gil(sample: Stacks) -> int | None:
    for thread in sample.threads:
        if thread.holds_gil:
            return thread.tid
    return None


def _one_call_of_each_thread(calls: tuple[Call, ...], stacks: tuple[Stack, ...]) -> list[Call]:
    """Returns a call of each thread that issues any from the user's code, the busiest thread first."""
    user_stacks = {index for index, stack in enumerate(stacks) if user_frames(stack)}
    counts = Counter(call.thread for call in calls if call.stack in user_stacks)
    examples = {call.thread: call for call in calls}
    return [examples[thread] for thread, _ in counts.most_common()]


def _python_frames(frames: Stack) -> Stack:
    return tuple(frame for frame in frames if not frame.native)


def _below_interpreter(frames: Stack) -> Stack:
    for depth, frame in enumerate(frames):
        is_interpreter = frame.function.startswith("_PyEval_EvalFrame")
        if is_interpreter or not frame.native:
            return frames[:depth]
    return frames


def _is_in_jax_callback(frames: Stack) -> bool:
    return any(_JAX_CALLBACK.search(frame.file) for frame in frames)
