"""Prepares an exception, as the hooks gave it, to be stored. A message that the job hides is never kept."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from flightrec.agent.faults.remote_tracebacks import with_workers_frames
from flightrec.agent.processes.last_output import is_cpp_backtrace_line
from flightrec.agent.stacks.sources import Sources
from flightrec.analysis import origin_of_exception
from flightrec.evidence.masking import mask
from flightrec.evidence.records import Chain, ProcessId, Raised

_LONGEST_MESSAGE = 2000


def prepare_for_storage(chain: Chain, process: ProcessId, sources: Sources, output: Sequence[str] = ()) -> Chain:
    """Returns the chain with source lines and masked messages.

    Only those messages are kept that the job would print, or that it has already written to its `output`.
    """
    return tuple(_prepare_one(raised, process, sources, output) for raised in with_workers_frames(chain))


def prepare_cpp_exception(thrown: Raised, secrets: Collection[str]) -> Raised:
    """Returns the exception with a masked message, and without the backtrace that torch puts in it."""
    lines = mask(thrown.message, secrets).splitlines()
    kept = [line for line in lines if line.strip() and not is_cpp_backtrace_line(line)]
    return replace(thrown, message=_shorten("\n".join(kept)))


def _prepare_one(raised: Raised, process: ProcessId, sources: Sources, output: Sequence[str]) -> Raised:
    raised = replace(raised, frames=sources.frames(raised.frames, process))
    message = mask(raised.message, sources.secrets)
    if raised.withheld and not _is_in_output(message, output):
        return _without_message(raised)
    return replace(raised, message=_shorten(message), withheld=False)


def _is_in_output(message: str, output: Sequence[str]) -> bool:
    if not message:
        return False
    text = "\n".join(output)
    return all(line in text for line in message.splitlines())


def _without_message(raised: Raised) -> Raised:
    """Returns the exception with no message, but with what the message showed of a peer.

    A rank that hides the backend's error behind one of its own is still only reacting to that peer.
    """
    reaction = origin_of_exception(replace(raised, withheld=False))
    return replace(raised, message="", reaction=reaction)


def _shorten(message: str) -> str:
    if len(message) <= _LONGEST_MESSAGE:
        return message
    half = _LONGEST_MESSAGE // 2
    return f"{message[:half]} … {message[-half:]}"
