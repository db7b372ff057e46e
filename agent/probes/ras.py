"""Asking NCCL's RAS, which runs inside the job's own processes."""

import contextlib
import socket
import time
from collections.abc import Iterable

import psutil

from flightrec import readers
from flightrec.agent.processes.procfs import listening_ports
from flightrec.evidence.records import Communicator, Process
from flightrec.readers import LARGEST_DUMP_BYTES, Unreadable

DEADLINE_S = 4.0

_DEFAULT_ADDRESS = "localhost:28028"
_GAP_S = 0.3
_PATIENCE = b"TIMEOUT 1\n"  # For a process that does not answer it. Its own default is 5 s.


def address_of(ranks: Iterable[Process]) -> tuple[str, int] | None:
    """Any node's answer covers the whole job, so only rank 0's asks. Another job there may have taken the port."""
    ranks = list(ranks)
    first = next((rank for rank in ranks if rank.rank == 0), None)
    with contextlib.suppress(psutil.Error, OSError):
        if first is not None:
            text = psutil.Process(first.id.pid).environ().get("NCCL_RAS_ADDR", _DEFAULT_ADDRESS)
            port = text.rpartition(":")[2]
            for rank in ranks if port.isdecimal() else ():
                if host := listening_ports(rank.id.pid).get(int(port)):
                    return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), int(port)
    return None


def ask(address: tuple[str, int]) -> tuple[tuple[Communicator, ...], tuple[str, ...]]:
    """Twice, since only counts that stand still mean a stall. Returns the communicators, and any note."""
    polls: list[readers.Poll] = []
    deadline = time.monotonic() + DEADLINE_S
    try:
        for pause_s in (0, _GAP_S):
            time.sleep(pause_s)
            polls += readers.polls_in(_status(address, deadline))
    except (OSError, Unreadable) as error:
        if not polls:
            return (), (f"NCCL's RAS gave no report: {error}",)
    return readers.compared(polls), ()


def _status(address: tuple[str, int], deadline: float) -> str:
    def left_s() -> float:
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError("timed out")
        return left

    with socket.create_connection(address, left_s()) as link:
        # Before NCCL 2.28.7 the format is refused, and the report is text.
        for command in (_PATIENCE, b"SET FORMAT json\n"):
            link.sendall(command)
            link.settimeout(left_s())
            link.recv(4096)
        link.sendall(b"VERBOSE STATUS\n")
        report = bytearray()
        while len(report) < LARGEST_DUMP_BYTES:
            link.settimeout(left_s())
            if not (piece := link.recv(1 << 20)):
                break
            report += piece
    return report.decode(errors="replace")
