"""One process that has failed: where, how, and in what words."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

from flightrec.analysis.failure_origin import FailureOrigin
from flightrec.evidence.frames import folded, place, site_of
from flightrec.evidence.ranges import name_ranks
from flightrec.evidence.records import Fault, Frame, Process, Raised, ThreadStack

# Libraries that every thread is in, so that meeting another thread there means nothing.
_EVERYWHERE = re.compile(
    r"^(?:libc[.-]|libpthread|libstdc\+\+|libgcc|libm[.-]|ld-|libffi|_ctypes|(?:lib)?python|libtorch|libc10)"
)
_LEAVING = ("Py_FinalizeEx", "__run_exit_handlers")
_LONGEST_MESSAGE = 200
_STEPS = {
    "SIGSEGV": "Native code touched memory that it must not.",
    "SIGBUS": "Native code used a misaligned address.",
    "SIGILL": "A library may be built for another CPU than this node's.",
    "SIGFPE": "Native code divided an integer by zero.",
    "SIGABRT": "Native code gave up, and its last line of output usually says why.",
}


@dataclass(frozen=True)
class Casualty:
    fault: Fault
    nature: FailureOrigin
    process: Process | None
    ahead: bool  # It had entered something that a peer had not.

    @property
    def raised(self) -> Raised | None:
        return self.fault.exceptions[0] if self.fault.exceptions else None

    @cached_property
    def threads(self) -> tuple[ThreadStack, ...]:
        looks = self.process.stacks if self.process else ()
        return next((look for look in looks if look.native), looks[-1]).threads if looks else ()

    @cached_property
    def frames(self) -> tuple[Frame, ...]:
        """Where it failed, or for a death that nothing saw, its last call."""
        if self.raised:
            return self.raised.frames
        if self.fault.how == "exit":
            ring = self.process.ring if self.process else None
            return ring.stack_of(ring.calls[-1]) if ring and ring.calls else ()
        frames = next((thread.frames for thread in self.threads if thread.tid == self.fault.thread), ())
        if any(not frame.native for frame in frames) or self.process is None:
            return frames
        # gdb has no Python frames, and the sampler has no others.
        sampled = (
            t.frames
            for look in self.process.stacks
            if not look.native
            for t in look.threads
            if t.tid == self.fault.thread
        )
        return frames + next(sampled, ())

    @cached_property
    def native(self) -> tuple[Frame, ...]:
        return _below_python(self.frames)

    @property
    def origin(self) -> Frame | None:
        """The innermost native frame that is not the runtime's own."""
        named = [frame for frame in self.native if not frame.function.startswith("??")]
        return next((frame for frame in self.native if _is_particular(frame)), named[0] if named else None)

    @property
    def at_exit(self) -> bool:
        return self.fault.at_exit or any(frame.function.startswith(_LEAVING) for frame in self.frames if frame.native)

    @property
    def cause(self) -> str:
        if self._out_of_memory:
            return "out-of-memory"
        if self.raised:
            return "exception"
        if self.at_exit and (self.fault.how == "signal" or self.fault.signal in _STEPS):
            return "crash-at-exit"
        if self.fault.how == "signal" or self.fault.signal in _STEPS:
            return "fatal-signal"
        return "killed" if self.fault.signal else "exited"

    def is_like(self, other: "Casualty") -> bool:
        return self._signature == other._signature

    def who(self, ranks: Collection[int] = ()) -> str:
        fault = self.fault
        if fault.rank is None:
            return (f"pid {fault.id.pid}" if fault.id.pid else "a process") + f" on {fault.id.host}" * bool(
                fault.id.host
            )
        if not fault.child:
            return name_ranks(ranks or [fault.rank])
        return f"{self._child_noun} of {name_ranks(ranks or [fault.rank])} (pid {fault.id.pid})"

    def each(self) -> str:
        return f"{self._child_noun} of each" if self.fault.child else "each"

    def what(self) -> str:
        """A phrase in the past tense, which fits one subject or several."""
        fault, site = self.fault, site_of(self.frames)
        where = f" at {place(site)}" if site else ""
        if self.raised:
            return f"raised {self.raised.name}{where}" + (f": {self.message}" if self.message else "")
        if fault.how == "exit":
            how = f"died of {fault.signal}" if fault.signal else "exited"
            how += f" with status {fault.status}" if fault.status else ""
            return how + (", out of memory" if self._out_of_memory else "") + (f", last seen{where}" if where else "")
        inside = f" in {_symbol(self.origin)}" if self.origin else ""
        when = " at exit, after the work was done," if self.at_exit else ""
        thread = "" if site or not self.frames or fault.thread in (0, fault.id.pid) else ", on a native thread"
        return f"crashed{when} with {fault.signal}{inside}{where}{thread}".replace(", with", " with")

    @property
    def message(self) -> str:
        return brief(self.raised.message) if self.raised else ""

    def evidence(self) -> Iterator[str]:
        fault = self.fault
        yield from self._neighbours()
        if self._out_of_memory:
            yield f"Out of memory: {fault.out_of_memory}."
        if len(fault.memory) > 1:
            (span, then), (_, last) = fault.memory[0], fault.memory[-1]
            yield f"Its resident memory went from {then >> 20} MB to {last >> 20} MB in its last {span:.0f} s."
        if fault.how == "signal" and (fault.thread or fault.address is not None):
            address = f" at address {fault.address:#x}" if fault.address is not None else ""
            address += f", in {fault.mapped_file}" if fault.mapped_file else ""
            sender = f", sent by pid {fault.sender}" if fault.sender else ""
            reason = f" ({fault.reason})" if fault.reason else ""
            yield f"{f'Thread {fault.thread}' if fault.thread else 'It'} got {fault.signal}{address}{reason}{sender}."
            if len(self.frames) > 300 and fault.signal == "SIGSEGV":
                yield "Its stack is very deep: this looks like a stack overflow."
        for cause in fault.exceptions[1:][-1:]:
            site = site_of(cause.frames)
            where = f" at {place(site)}" if site else ""
            words = (
                ", whose message the job does not print." if cause.withheld else f": {cause.message[:_LONGEST_MESSAGE]}"
            )
            yield f"It began as {cause.name}{where}{words}"
        if fault.how == "exit" and self.process and self.process.ring and self.process.ring.calls:
            call = self.process.ring.calls[-1]
            yield f"No handler ran. Its last call was {call.op} #{call.seq}."
        if fault.output and (fault.signal == "SIGABRT" or fault.status):
            yield f"Last line on its standard error: {fault.output[-1]}"

    def next_step(self) -> str:
        fault, site = self.fault, site_of(self.frames)
        host = fault.id.host or "its node"
        if "CUDA out of memory" in self.message:
            return "Use less GPU memory: smaller batches, shorter sequences, or activation checkpointing."
        if re.search(
            r"ECC error|Xid|NVLink error|GPU has fallen", f"{self.raised and self.raised.name} {self.message}"
        ):
            return (
                f"Suspect the GPU: look for Xid lines in `dmesg` on {host}, and exclude that node when you start again."
            )
        if self._out_of_memory:
            return "Use less host memory (fewer loader workers, smaller batches, no growing cache), or ask for more."
        if "killed by signal" in self.message:
            return f"The line above is only where the rank heard. Find what killed the worker: `dmesg` on {host}."
        if self.raised:
            return f"Fix the {self.raised.name.rpartition('.')[2]}" + (f" at {place(site)}." if site else ".")
        if fault.sender or self.cause == "killed":
            sender = f"pid {fault.sender} is" if fault.sender else f"sent {fault.signal}"
            return f"Find out what {sender}: look in the scheduler's log, and in `dmesg` on {host}."
        if self.cause == "exited":
            return "Read the end of its output, and look for a call to exit after its last collective."
        if fault.signal == "SIGBUS" and fault.reason != "misaligned address":
            return _after_a_bus_error(fault, host)
        if self.at_exit:
            return "The results are probably whole. Join threads and call destroy_process_group before the end."
        library = _library(self.origin) if self.origin and _is_particular(self.origin) else "native code"
        if any(self._neighbours()):
            return f"Two threads were in {library}: check that it is thread-safe, or guard its calls with a lock."
        look = f"Check what is passed to {library} at {place(site)}." if site else f"Start with {library}."
        return f"{_STEPS.get(fault.signal, '')} {look}".strip()

    def _neighbours(self) -> Iterator[str]:
        """Other threads in the library that the fault is in: the usual sign of a race."""
        if self.origin is None or not _is_particular(self.origin):
            return
        for thread in (thread for thread in self.threads if thread.tid != self.fault.thread):
            inside = next((f for f in _below_python(thread.frames) if f.library == self.origin.library), None)
            if inside is not None:
                site = site_of(thread.frames)
                called = f", called from {place(site)}" if site else ""
                yield f"Thread {thread.tid} was in the same library, in {_symbol(inside)}{called}."

    @property
    def _out_of_memory(self) -> bool:
        killed = self.fault.signal == "SIGKILL" or "killed by signal: Killed" in self.message
        return killed and bool(self.fault.out_of_memory)

    @property
    def _child_noun(self) -> str:
        loads = any(frame.function == "_worker_loop" for thread in self.threads for frame in thread.frames)
        return "a DataLoader worker" if loads else "a child process"

    @property
    def _signature(self) -> object:
        fault = self.fault
        if fault.how == "exit":
            return fault.signal, fault.status
        # A crash with no stack is like no other: it may be an echo that happens to share the signal.
        unseen = self.raised.message[:60] if self.raised else fault.id
        where = site_of(self.frames) or (self.origin and self.origin.function) or self.frames[:1] or unseen
        device = self.message[:40] if "CUDA error" in self.message else ""  # These surface at any one synchronisation.
        return fault.signal, self.raised and self.raised.name, fault.child, where, device


def brief(message: str) -> str:
    lines = [line.strip() for line in message.splitlines() if line.strip()]
    # torch wraps a worker's traceback in a message, and its last line is the worker's own error.
    text = " … ".join(lines[:1] + lines[1:][-1:] if any("Traceback" in line for line in lines) else lines[:1])
    return text if len(text) <= _LONGEST_MESSAGE else text[: _LONGEST_MESSAGE - 1] + "…"


def _after_a_bus_error(fault: Fault, host: str) -> str:
    if fault.reason == "hardware memory error":
        return f"Suspect the memory of {host}: read its `dmesg`, and exclude that node when you start again."
    if fault.mapped_file.startswith("/dev/shm/"):
        return f"/dev/shm on {host} is probably full: enlarge it (`--shm-size` in Docker), or use fewer loader workers."
    if fault.mapped_file:
        return f"Check {fault.mapped_file}: it was cut short or rewritten while mapped, or its disk is full or failing."
    return "A mapped file was probably cut short, or its disk is full: check /dev/shm, and the files that the job maps."


def _below_python(frames: tuple[Frame, ...]) -> tuple[Frame, ...]:
    return frames[: next((index for index, frame in enumerate(frames) if not frame.native), len(frames))]


def _library(frame: Frame) -> str:
    return frame.library.rpartition("/")[2]


def _is_particular(frame: Frame) -> bool:
    return bool(frame.library) and not _EVERYWHERE.search(_library(frame))


def _symbol(frame: Frame) -> str:
    if frame.function.startswith("??"):
        return _library(frame)
    return folded(frame.function).removesuffix(" (inlined)") + (f" ({_library(frame)})" if frame.library else "")
