"""What is added to a fault before it is sent. A part that cannot be had costs only itself, and leaves a note."""

import functools
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from msgspec.structs import replace

from flightrec.agent.deadline import Deadline
from flightrec.agent.faults.raising import fit_to_store
from flightrec.agent.processes.secrets import secrets_of
from flightrec.agent.processes.watched import Watched
from flightrec.agent.stacks.sources import Sources
from flightrec.evidence.masking import masked
from flightrec.evidence.records import Fault, LateStacks, Process, RunState
from flightrec.transport import Faulted

_T = TypeVar("_T")

_OUTPUT_S = 1.0


class FaultDetails:
    def __init__(self) -> None:
        self._output_deadline = Deadline(_OUTPUT_S)

    def add(self, bare: Faulted, watched: Watched, stacks: Future[LateStacks] | None) -> Faulted:
        """For a thread apart from the agent's loop, because it waits for the stacks and reads the job's files."""
        fault, notes = bare.fault, []

        def attempt(what: str, read: Callable[[], _T], otherwise: _T) -> _T:
            try:
                return read()
            except Exception as error:
                notes.append(f"{what} could not be read: {error!r}")
                return otherwise

        secrets = secrets_of([fault.id.pid])
        found = LateStacks(fault.id)
        if stacks is not None:
            found = attempt("its stacks", stacks.result, found)
        if not fault.minor or fault.helper:
            read_output = functools.partial(self._output_deadline.call, lambda: watched.last_output(secrets))
            output = attempt("its output", read_output, fault.output)
            fault = replace(fault, output=output)
        if fault.exceptions:
            describe = functools.partial(fit_to_store, fault.exceptions, fault.id, Sources(secrets), fault.output)
            chain = attempt("its exception", describe, without_details(bare).fault.exceptions)
            fault = replace(fault, exceptions=chain)
        fault = attempt("its memory use", lambda: _with_memory(fault, watched), fault)
        state: RunState = "running" if watched.alive() and not fault.helper else "exited"
        process = replace(bare.process, state=state, stacks=found.stacks, notes=(*found.notes, *notes))
        return masked(Faulted(fault, process), secrets)


def without_details(bare: Faulted, *notes: str) -> Faulted:
    """No message is kept, since none has been masked."""
    exceptions = tuple(replace(raised, message="") for raised in bare.fault.exceptions)
    process: Process = replace(bare.process, notes=notes)
    return Faulted(replace(bare.fault, exceptions=exceptions), process)


def _with_memory(fault: Fault, watched: Watched) -> Fault:
    killed = fault.signal == "SIGKILL"
    out_of_memory = ""
    if (killed or fault.how == "exception") and not fault.minor:
        out_of_memory = watched.out_of_memory(fault.at_s)
    memory = watched.memory_trend(fault.at_s) if out_of_memory or killed else ()
    return replace(fault, out_of_memory=out_of_memory, memory=memory)
