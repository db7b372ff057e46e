"""Exceptions as the hooks gave them, made fit to be stored."""

import re
import time
from collections.abc import Sequence
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from flightrec.agent.faults.exception_fate import Fate, fate_in_caller, fate_in_clean_up, fate_in_library, may_silence
from flightrec.agent.stacks.sources import Sources, is_in_hooks
from flightrec.analysis import origin_of_exception
from flightrec.evidence.frames import user_frames
from flightrec.evidence.masking import mask
from flightrec.evidence.records import Chain, DeadThread, Frame, ProcessId, Raised
from flightrec.hooks import DEAD_THREADS, RAISING
from flightrec.runtime import Runtime

_T = TypeVar("_T")

_LONGEST_MESSAGE = 2000
# Launchers and frameworks that catch everything in order to report it. Their handlers are no recovery.
_REPORTS_IT = re.compile(
    r"/python3[.\dt]*/(?:multiprocessing/process|runpy|threading)\.py$"
    r"|/(?:torch|lightning|lightning_fabric|pytorch_lightning|deepspeed|hydra|transformers)/"
)
# A pool's loop is no retry. It hands the exception to whoever asks for the result, who may not print it.
_HANDS_IT_OVER = re.compile(r"/python3[.\dt]*/(?:multiprocessing/pool|concurrent/futures/\w+)\.py$")


class _InFlight(msgspec.Struct):
    way_up: tuple[Frame, ...]  # The frame that has it for now, then that one's callers.
    types: tuple[str, ...]
    chain: Chain
    goes_on_up: bool = False  # By its bytecode, the frame that has it cannot recover.


class _Death(msgspec.Struct):
    name: str
    at_s: float
    chain: Chain


def raising(runtime: Runtime, process: ProcessId, sources: Sources) -> tuple[Chain, ...]:
    """Those that will go on up. One that the job can still recover from is its own business."""
    chains = []
    for each in _written(runtime, process, RAISING, list[_InFlight]):
        fate = _fate(each, process, sources)
        if fate is Fate.PRINTED:
            chains.append(fit_to_store(each.chain, process, sources))
        elif fate is Fate.SILENCED:
            silenced = tuple(replace(raised, withheld=True) for raised in each.chain)
            chains.append(fit_to_store(silenced, process, sources))
    return tuple(chains)


def dead_threads(runtime: Runtime, process: ProcessId, sources: Sources) -> tuple[DeadThread, ...]:
    return tuple(
        DeadThread(each.name, round(time.monotonic() - each.at_s, 1), fit_to_store(each.chain, process, sources))
        for each in _written(runtime, process, DEAD_THREADS, list[_Death])
    )


def fit_to_store(chain: Chain, process: ProcessId, sources: Sources, output: Sequence[str] = ()) -> Chain:
    """With source lines, and with only those messages that the job would print or has in its `output`, masked."""
    stored = []
    for raised in chain:
        frames = sources.frames(raised.frames, process)
        message = mask(raised.message, sources.secrets)
        if raised.withheld and not _is_in_output(message, output):
            stored.append(_without_its_message(replace(raised, frames=frames)))
        else:
            stored.append(replace(raised, frames=frames, message=_shortened(message), withheld=False))
    return tuple(stored)


def _is_in_output(message: str, output: Sequence[str]) -> bool:
    text = "\n".join(output)
    return bool(message) and all(line in text for line in message.splitlines())


def _without_its_message(raised: Raised) -> Raised:
    """A rank that hides the backend's error behind one of its own is still only reacting to a peer."""
    reaction = origin_of_exception(replace(raised, withheld=False))
    return replace(raised, message="", reaction=reaction)


def _shortened(message: str) -> str:
    half = _LONGEST_MESSAGE // 2
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[:half]} … {message[-half:]}"


def _fate(exception: _InFlight, process: ProcessId, sources: Sources) -> Fate:
    holder, *callers = exception.way_up
    if source := sources.text(holder.file, process):
        fate = fate_in_clean_up(source, holder.line, exception.types)
    else:
        fate = Fate.SILENCED if exception.goes_on_up else Fate.HANDLED
    own = user_frames(exception.way_up)
    for caller in dict.fromkeys(callers):
        if fate is Fate.HANDLED:
            break
        if is_in_hooks(caller):
            continue
        source = b"" if caller.file.startswith("<") else sources.text(caller.file, process)
        if caller in own:
            fate = max(fate, fate_in_caller(source, caller.line, exception.types))
        else:
            fate = max(fate, _fate_outside_the_job(caller, source, exception.types))
    return fate


def _fate_outside_the_job(caller: Frame, source: bytes, types: Sequence[str]) -> Fate:
    if _HANDS_IT_OVER.search(caller.file):
        return Fate.SILENCED
    is_generated = caller.file.startswith("<")
    # This only passes it to a context manager's generator, whose own frame has been judged.
    is_leaving_a_with = caller.file.endswith("/contextlib.py") and caller.function in ("__exit__", "__aexit__")
    if is_generated or is_leaving_a_with or _REPORTS_IT.search(caller.file):
        return Fate.SILENCED if may_silence(source, caller.line) else Fate.PRINTED
    return fate_in_library(source, caller.line, types)


def _written(runtime: Runtime, process: ProcessId, suffix: str, kind: type[list[_T]]) -> list[_T]:
    try:
        return msgspec.json.decode((runtime.path / f"{process.pid}-{process.started}{suffix}").read_bytes(), type=kind)
    except (OSError, ValueError, msgspec.MsgspecError):
        return []
