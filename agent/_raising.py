"""Exceptions as the hooks gave them, made fit to be stored."""

import time
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from flightrec.agent._exception_fate import Fate, fate_in_caller, fate_in_clean_up, may_silence
from flightrec.agent._sources import Sources
from flightrec.analysis._echoes import nature_of_exception
from flightrec.evidence._frames import user_frames
from flightrec.evidence._masking import mask
from flightrec.evidence._records import Chain, DeadThread, Frame, ProcessId, Raised
from flightrec.evidence._runtime import Runtime
from flightrec.hooks._names import DEAD_THREADS, RAISING

_T = TypeVar("_T")

_LONGEST_MESSAGE = 2000


class _InFlight(msgspec.Struct):
    way_up: tuple[Frame, ...]  # The frame that has it for now, then that one's callers.
    types: tuple[str, ...]
    chain: Chain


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


def fit_to_store(chain: Chain, process: ProcessId, sources: Sources) -> Chain:
    """With source lines, and with only those messages that the job would print, masked."""
    stored = []
    for raised in chain:
        frames = sources.frames(raised.frames, process)
        if raised.withheld:
            stored.append(_without_its_message(replace(raised, frames=frames)))
        else:
            stored.append(replace(raised, frames=frames, message=_shortened(mask(raised.message, sources.secrets))))
    return tuple(stored)


def _without_its_message(raised: Raised) -> Raised:
    """A rank that hides the backend's error behind one of its own is still only reacting to a peer."""
    reaction = nature_of_exception(replace(raised, withheld=False))
    return replace(raised, message="", reaction=reaction)


def _shortened(message: str) -> str:
    half = _LONGEST_MESSAGE // 2
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[:half]} … {message[-half:]}"


def _fate(exception: _InFlight, process: ProcessId, sources: Sources) -> Fate:
    holder, *callers = exception.way_up
    fate = fate_in_clean_up(sources.text(holder.file, process), holder.line, exception.types)
    own = user_frames(exception.way_up)
    for caller in dict.fromkeys(callers):
        if fate is Fate.HANDLED:
            break
        source = b"" if caller.file.startswith("<") else sources.text(caller.file, process)
        if caller in own:
            fate = max(fate, fate_in_caller(source, caller.line, exception.types))
        # Launchers and frameworks catch everything in order to report it, so their handlers are no recovery.
        elif may_silence(source, caller.line):
            fate = Fate.SILENCED
    return fate


def _written(runtime: Runtime, process: ProcessId, suffix: str, kind: type[list[_T]]) -> list[_T]:
    try:
        return msgspec.json.decode((runtime.path / f"{process.pid}-{process.started}{suffix}").read_bytes(), type=kind)
    except (OSError, ValueError, msgspec.MsgspecError):
        return []
