"""The probe of the node's GPUs, through NVML."""

import socket

from flightrec.agent.probes.probe import Node, Reading, Stage, describe_unexpected
from flightrec.evidence.records import Device
from flightrec.transport import TakeCapture


class NvmlProbe:
    """Fills `NodeCapture.devices`."""

    stage = Stage.PASSIVE
    deadline_s = 1.5

    def __init__(self) -> None:
        self._host = socket.gethostname()
        self.name = f"NVML on {self._host}"

    def applies(self, request: TakeCapture) -> bool:
        return True

    def read(self, node: Node, deadline: float) -> Reading:
        devices: list[Device] = []
        try:
            answer = node.nvml.ask(deadline)
            devices = answer.devices
            failures = answer.failures
        except TimeoutError:
            failures = [f"gave no answer in {self.deadline_s:g} s: its driver may be stuck"]
        except Exception as error:  # It is caught here so that the note below is given all the same.
            failures = [describe_unexpected(error)]
        notes = []
        if node.nvml.trouble:
            notes.append(f"NVML's process on {self._host} {node.nvml.trouble}")
        return Reading(node_fields={"devices": tuple(devices)}, notes=notes, failures=failures)
