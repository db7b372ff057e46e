"""What a capture takes on GPUs: torch's NCCL recorder, NCCL's RAS, and NVML. Each is optional, and has a deadline."""

import contextlib
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import msgspec
from msgspec.structs import replace

from flightrec.agent.probes import ras as ras_module
from flightrec.agent.probes.nvml import Nvml
from flightrec.evidence.records import Process
from flightrec.hooks import NCCL_STATE, NCCL_STATE_WANTED
from flightrec.readers import Dump
from flightrec.runtime import Runtime
from flightrec.transport import NodeCapture

_RECORDER_S = 1.0


class Look:
    """It runs beside the samples, and must end before any tracer: RAS reports a paused rank as unresponsive."""

    def __init__(self, runtime: Runtime | None, nvml: Nvml, ranks: Sequence[Process], *, ras: bool) -> None:
        """`ras` is only for somebody who has said so: RAS runs in the job's process, and a query can crash it."""
        pool, address = ThreadPoolExecutor(3), ras_module.address_of(ranks) if ras else None
        on_nccl = [
            rank.id.pid for rank in ranks if rank.ring and any(c.group.backend == "nccl" for c in rank.ring.channels)
        ]
        self._recorders = pool.submit(recorder_states, runtime, on_nccl) if runtime and on_nccl else None
        self._ras = pool.submit(ras_module.ask, address) if address else None
        self._nvml = pool.submit(nvml.devices)
        pool.shutdown(wait=False)

    def wait(self) -> None:
        futures: list[Future[Any] | None] = [self._recorders, self._ras, self._nvml]
        wait(filter(None, futures))

    def added_to(self, answer: NodeCapture) -> NodeCapture:
        states = self._recorders.result() if self._recorders else {}
        communicators, ras_notes = self._ras.result() if self._ras else ((), ())
        devices, nvml_notes = self._nvml.result()
        return replace(
            answer,
            processes=tuple(replace(p, recorder=states.get(p.id.pid, ())) for p in answer.processes),
            notes=(*answer.notes, *ras_notes, *nvml_notes),
            communicators=communicators,
            devices=devices,
        )


def recorder_states(runtime: Runtime, pids: Iterable[int]) -> dict[int, tuple[tuple[str, int, int], ...]]:
    """From hooks/_nccl.c, which needs no GIL and asks no device."""
    waiting, deadline = set(pids), time.monotonic() + _RECORDER_S
    found: dict[int, tuple[tuple[str, int, int], ...]] = {}
    for pid in waiting:
        with contextlib.suppress(OSError):
            (runtime.path / f"{pid}{NCCL_STATE}").unlink(missing_ok=True)
            (runtime.path / f"{pid}{NCCL_STATE_WANTED}").touch(0o600)
    while waiting - found.keys() and time.monotonic() < deadline:
        time.sleep(0.02)
        for pid in waiting - found.keys():
            with contextlib.suppress(OSError, msgspec.MsgspecError):
                content = (runtime.path / f"{pid}{NCCL_STATE}").read_bytes()
                rows = msgspec.json.decode(content, type=Dump, strict=False).pg_status.items()
                found[pid] = tuple(
                    (uid, row.last_enqueued_collective, row.last_completed_collective) for uid, row in rows
                )
    return found
