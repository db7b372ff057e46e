"""The probe of NCCL's RAS, a status server that runs inside the job's own processes.

A query can crash the job (NCCL's issues 1669, 1762 and 2346), so it is made only with `--ras`.
"""

import socket
import time
from collections.abc import Sequence
from typing import NamedTuple

import psutil

from flightrec import readers
from flightrec.agent.probes.probe import Node, Reading, Stage
from flightrec.agent.processes.procfs import listening_ports
from flightrec.evidence.records import Process
from flightrec.readers import LARGEST_DUMP_BYTES, Unreadable
from flightrec.transport import TakeCapture

_ADDRESS_VARIABLE = "NCCL_RAS_ADDR"
_DEFAULT_ADDRESS = "localhost:28028"
_LOOPBACK_FOR_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}

# It is asked twice, since only counts that stand still mean a stall.
_WAIT_BEFORE_EACH_POLL_S = (0, 0.3)

_SETTINGS = (
    b"TIMEOUT 1\n",  # RAS waits this many seconds for a process that does not answer it. Its own default is 5.
    b"SET FORMAT json\n",  # Before NCCL 2.28.7 this is refused, and the report is text.
)
_REPORT_COMMAND = b"VERBOSE STATUS\n"
_REPLY_BYTES = 4096
_REPORT_PIECE_BYTES = 1 << 20


class _Address(NamedTuple):
    host: str
    port: int


class RasProbe:
    """Fills `NodeCapture.communicators`."""

    name = "NCCL's RAS"
    stage = Stage.PASSIVE  # RAS would report a paused rank as unresponsive.
    deadline_s = 4.0

    def applies(self, request: TakeCapture) -> bool:
        # A query can crash the job's process, so somebody must have asked for it.
        return request.ras

    def read(self, node: Node, deadline: float) -> Reading:
        if node.has_dying_process:
            return Reading()
        address = _find_server(node.ranks)
        if address is None:
            return Reading()
        polls: list[readers.Poll] = []
        try:
            for wait_s in _WAIT_BEFORE_EACH_POLL_S:
                time.sleep(wait_s)
                polls += readers.read_ras_polls(_fetch_report(address, deadline))
        except (OSError, Unreadable) as error:
            if not polls:
                return Reading(failures=[f"gave no report: {error}"])
        return Reading(node_fields={"communicators": readers.compare_polls(polls)})


def _find_server(ranks: Sequence[Process]) -> _Address | None:
    """Returns where one of these ranks serves RAS. Another job on the node may have taken the port."""
    try:
        port = _port_of_rank_zero(ranks)
        if port is None:
            return None
        for rank in ranks:
            host = listening_ports(rank.id.pid).get(port)
            if host:
                return _Address(_LOOPBACK_FOR_WILDCARD.get(host, host), port)
    except (psutil.Error, OSError):
        return None
    return None


def _port_of_rank_zero(ranks: Sequence[Process]) -> int | None:
    """Returns None on the other nodes. Any node's report covers the whole job, so one of them is enough."""
    for rank in ranks:
        if rank.rank == 0:
            environment = psutil.Process(rank.id.pid).environ()
            _, _, port = environment.get(_ADDRESS_VARIABLE, _DEFAULT_ADDRESS).rpartition(":")
            return int(port) if port.isdecimal() else None
    return None


def _fetch_report(address: _Address, deadline: float) -> str:
    with socket.create_connection(address, _seconds_until(deadline)) as connection:
        for setting in _SETTINGS:
            connection.sendall(setting)
            _receive(connection, _REPLY_BYTES, deadline)
        connection.sendall(_REPORT_COMMAND)
        report = bytearray()
        while len(report) < LARGEST_DUMP_BYTES:
            piece = _receive(connection, _REPORT_PIECE_BYTES, deadline)
            if not piece:
                break
            report += piece
    return report.decode(errors="replace")


def _receive(connection: socket.socket, size: int, deadline: float) -> bytes:
    connection.settimeout(_seconds_until(deadline))
    return connection.recv(size)


def _seconds_until(deadline: float) -> float:
    left_s = deadline - time.monotonic()
    if left_s <= 0:
        raise TimeoutError("timed out")
    return left_s
