"""One rank, as the rules ask about it."""

import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

from flightrec.analysis.memo import Memo
from flightrec.evidence.backends import backend_of
from flightrec.evidence.frames import place, site_of, user_frames
from flightrec.evidence.records import Call, Channel, Frame, Group, Process, Stacks, ThreadState
from flightrec.evidence.verdict import Site
from flightrec.progress import channel_of, entered

_GIL_STARVED_S = 1.0  # The hooks' thread asks for it four times a second.
_BUSY_SHARE = 0.2
_BUSY_BYTES = 1 << 16

_IN_C10D_PYTHON = re.compile(r"/torch/distributed/(?:distributed_c10d|rendezvous|_functional_collectives)\.py$")
_IN_C10D_NATIVE = re.compile(r"c10d::(?:.*Work.*::(?:wait|synchronize)|Reducer::|wait_tensor|ProcessGroup|ops::)")
_ON_A_DEVICE = re.compile(r"\bcu(?:da)?(?:Stream|Device|Ctx|Event)Synchronize|\bcu(?:da)?Memcpy")
_IN_A_FUTURE = re.compile(r"Future(?:Wrapper)?::wait")
_IN_A_STORE = re.compile(r"^c10d::\w*Store::")
_JAX_CALLBACK = re.compile(r"/jax/_src/(?:callback|debugging)\.py$")
_CALLS_WAIT = re.compile(r"\.wait\(\)")


@dataclass(frozen=True)
class Rank:
    number: int
    process: Process
    gave_up: bool = False  # It timed out or lost a peer, so it was waiting, wherever its stack is now.
    children: tuple[Process, ...] = ()
    memo: Memo = field(default_factory=Memo, compare=False)  # The whole scene's.

    @property
    def has_left(self) -> bool:
        ring = self.process.ring
        closed = ring is not None and (
            ring.exiting or any(c.closed and c.group.label == "default" for c in ring.channels)
        )
        closed = closed or self.is_tearing_down
        return closed or self.process.state == "exited"

    @cached_property
    def is_tearing_down(self) -> bool:
        # Gloo's destructor runs as that function returns, so its frame may be gone.
        calls_it = bool(self.frames) and "destroy_process_group(" in self.frames[0].source
        return calls_it or any(frame.function == "destroy_process_group" for frame in self.frames)

    @property
    def has_overrun(self) -> bool:
        return not self.halted and 0 < (self.process.phase_limit_s or 0) < self.process.phase_age_s

    @property
    def where(self) -> str:
        return f" at {place(self.site)}" if self.site else ""

    @property
    def halted(self) -> bool:
        """It cannot run at all, whatever else it was doing."""
        return self.process.state in ("stopped", "exited")

    @property
    def channels(self) -> tuple[Channel, ...]:
        return self.process.ring.channels if self.process.ring else ()

    @property
    def calls(self) -> tuple[Call, ...]:
        return self.process.ring.calls if self.process.ring else ()

    def call(self, channel: Channel, seq: int) -> Call | None:
        at = self.memo.of(_positions, self.calls).get((self.channels.index(channel), seq))
        return None if at is None else self.calls[at]

    @property
    def ages_s(self) -> tuple[float, ...]:
        return self.process.ring.ages_s if self.process.ring else ()

    def age_of(self, call: Call) -> float:
        return self.ages_s[self.memo.of(_positions, self.calls)[call.channel, call.seq]] if self.ages_s else 0.0

    def call_in(self, group: Group, seq: int) -> Call | None:
        channel = channel_of(self.process, group)
        return self.call(channel, seq) if channel else None

    def last_call(self, group: Group) -> Call | None:
        return self.call_in(group, entered(self.process, group))

    def stack_at(self, group: Group, seq: int) -> tuple[Frame, ...]:
        call = self.call_in(group, seq)
        return self.call_stack(call) if call else ()

    def where_is(self, tid: int) -> str:
        threads = (t for look in self.process.stacks for t in look.threads if t.tid == tid)
        site = next(filter(None, (site_of(thread.frames) for thread in threads)), None)
        return f" ({place(site)})" if site else ""

    @cached_property
    def mutex_cycle(self) -> dict[int, int]:
        """Threads that wait for each other's mutexes, each with the one that it waits for."""
        holders = {thread.tid: thread.mutex_holder for thread in self.process.threads if thread.mutex_holder}
        for start in holders:
            cycle, tid = {}, start
            while tid in holders and tid not in cycle:
                cycle[tid] = holders[tid]
                tid = holders[tid]
            if tid == start:
                return cycle
        return {}

    @property
    def own_frames(self) -> list[Frame]:
        return self.memo.of(user_frames, self.frames)

    @property
    def moves_data(self) -> bool:
        return self.process.activity is not None and self.process.activity.io_bytes >= _BUSY_BYTES

    def call_stack(self, call: Call) -> tuple[Frame, ...]:
        return self.process.ring.stack_of(call) if self.process.ring else ()

    @cached_property
    def gil_holder(self) -> int | None:
        """The thread that has kept the GIL from every other."""
        age = self.process.ring.gil_age_s if self.process.ring else None
        if self.halted or age is None or age < _GIL_STARVED_S:
            return None
        holders = {next((t.tid for t in look.threads if t.holds_gil), None) for look in self._python_looks}
        if holders == {None}:  # A process's own account does not say. Every other Python thread sleeps, though.
            running = (thread.tid for thread in self.process.threads if thread.state == "running")
            holders = {tid for tid in running if self._frames_of(tid)}
        return holders.pop() if len(holders) == 1 else None

    @cached_property
    def tid(self) -> int:
        """The thread that matters: the GIL's holder, else the one that issues most collectives."""
        if self.gil_holder is not None and self._frames_of(self.gil_holder):
            return self.gil_holder
        if deadlocked := [tid for tid in self.mutex_cycle if self._frames_of(tid)]:
            return deadlocked[0]
        ring = self.process.ring
        issuers = map(ring.thread_of, self.memo.of(_of_each_thread, ring.calls, ring.stacks)) if ring else ()
        alive = (tid for tid in issuers if any(self.memo.of(user_frames, frames) for frames in self._frames_of(tid)))
        return next(alive, None) or self._callback_thread() or self.process.id.pid

    def _callback_thread(self) -> int | None:
        """One on which XLA has called the user's Python back, at every look."""
        at_each_look = [
            {t.tid for t in look.threads if any(_JAX_CALLBACK.search(f.file) for f in t.frames)}
            for look in self._python_looks
        ]
        return min(set.intersection(*at_each_look), default=None) if at_each_look else None

    @property
    def is_in_jax(self) -> bool:
        native = any(frame.function.startswith(("xla::", "jax::")) for frame in self.native_frames)
        return native or any("/jax/_src/" in frame.file for frame in self.frames[:1])

    @cached_property
    def samples(self) -> list[tuple[Frame, ...]]:
        """That thread's Python frames, at each look."""
        return self._frames_of(self.tid)

    @cached_property
    def frames(self) -> tuple[Frame, ...]:
        """The stack that it was most often seen with; the latest of those that tie."""
        if all(sample is self.samples[0] for sample in self.samples):
            return self.samples[0] if self.samples else ()
        return Counter(reversed(self.samples)).most_common(1)[0][0]

    @cached_property
    def native_frames(self) -> tuple[Frame, ...]:
        """What that thread has called below its innermost Python frame, from the first tool to say."""
        looks = (look for look in self.process.stacks if look.native)
        frames = next((t.frames for look in looks for t in look.threads if t.tid == self.tid), ())
        return self.memo.of(_below_python, frames)

    @property
    def site(self) -> Site | None:
        return self.memo.of(site_of, self.frames)

    @property
    def thread(self) -> ThreadState | None:
        return next((thread for thread in self.process.threads if thread.tid == self.tid), None)

    @property
    def awaited_children(self) -> "list[Rank]":
        """Nearest first: a shell, then the commands that the shell waits for."""
        left, found = {child.id.pid: child for child in self.children}, [self]
        for each in found:
            pids = each.thread.waits_for if each.thread else ()
            found += [Rank(self.number, left.pop(pid)) for pid in pids if pid in left]
        return found[1:]

    @property
    def stack_changes(self) -> bool:
        return len({self.memo.of(_lines, sample) for sample in self.samples}) > 1

    @property
    def working(self) -> bool:
        activity = self.process.activity
        busy = activity is not None and activity.cpu_s >= _BUSY_SHARE * activity.span_s > 0
        running = self.thread is not None and self.thread.state == "running"
        return not self.halted and (self.stack_changes or busy or running or self.moves_data)

    @cached_property
    def in_c10d(self) -> bool:
        """Its stack shows it waiting inside torch.distributed."""
        if self.gave_up:
            return True
        if not self.frames or self.stack_changes:
            return False
        if _IN_C10D_PYTHON.search(self.frames[0].file):
            return True
        if self.native_frames:
            return self.memo.of(_is_in_c10d, self.native_frames)
        return bool(_CALLS_WAIT.search(self.frames[0].source)) and bool(user_frames(self.frames[:1]))

    @property
    def in_store(self) -> bool:
        """It waits for a key, which some other rank has yet to set."""
        return any(_IN_A_STORE.search(frame.function) for frame in self.native_frames)

    @property
    def may_wait_on_device(self) -> bool:
        """It waits for its GPU, and nothing shows that its collectives there have completed."""
        unsure = any(backend_of(c.group).may_run_on_device and (c.completed or 0) < c.entered for c in self.channels)
        return unsure and self.is_on_a_device

    @property
    def is_on_a_device(self) -> bool:
        asked = any(f.function == "synchronize" and "/torch/cuda/" in f.file for f in self.frames[:1])
        return asked or any(_ON_A_DEVICE.search(frame.function) for frame in self.native_frames)

    @property
    def op_on_stack(self) -> str:
        """The function of torch.distributed's that it has called, if its stack shows one."""
        inside = [frame.function for frame in self.frames if _IN_C10D_PYTHON.search(frame.file)]
        return inside[-1] if inside else "a collective"

    @cached_property
    def _python_looks(self) -> list[Stacks]:
        """The sampler's, so that the looks compare; a tracer's only if there are none."""
        looks = [s for s in self.process.stacks if any(self.memo.of(_python, t.frames) for t in s.threads)]
        return [look for look in looks if not look.native] or looks

    def _frames_of(self, tid: int) -> list[tuple[Frame, ...]]:
        threads = (thread for look in self._python_looks for thread in look.threads if thread.tid == tid)
        return [frames for thread in threads if (frames := self.memo.of(_python, thread.frames))]


def _positions(calls: tuple[Call, ...]) -> dict[tuple[int, int], int]:
    return {(call.channel, call.seq): at for at, call in enumerate(calls)}


def _of_each_thread(calls: tuple[Call, ...], stacks: tuple[tuple[Frame, ...], ...]) -> list[Call]:
    """A call of each thread that issues any from the user's code, the busiest first."""
    own = {index for index, stack in enumerate(stacks) if user_frames(stack)}
    counts, examples = Counter(c.thread for c in calls if c.stack in own), {call.thread: call for call in calls}
    return [examples[thread] for thread, _ in counts.most_common()]


def _python(frames: tuple[Frame, ...]) -> tuple[Frame, ...]:
    return tuple(frame for frame in frames if not frame.native)


def _below_python(frames: tuple[Frame, ...]) -> tuple[Frame, ...]:
    python = (i for i, f in enumerate(frames) if not f.native or f.function.startswith("_PyEval_EvalFrame"))
    return frames[: next(python, len(frames))]


def _lines(frames: tuple[Frame, ...]) -> str:
    return "\n".join(f"{frame.file}:{frame.line}" for frame in frames)


def _is_in_c10d(frames: tuple[Frame, ...]) -> bool:
    return any(_IN_C10D_NATIVE.search(frame.function) or _IN_A_FUTURE.search(frame.function) for frame in frames)
