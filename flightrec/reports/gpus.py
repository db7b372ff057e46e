"""What NVML, torch's NCCL recorder and NCCL's RAS said, as lines for the text report and the page."""

from collections import defaultdict
from collections.abc import Iterator

from flightrec.evidence.ranges import name_ranks
from flightrec.evidence.records import Capture, Communicator, Device
from flightrec.reports.phrases import megabytes


def gpu_lines(capture: Capture) -> Iterator[str]:
    """Yields a line for each device, each state of torch's recorder, and each communicator."""
    for device in capture.devices:
        yield _device_line(device)
    yield from _recorder_lines(capture)
    for communicator in capture.communicators:
        yield _communicator_line(communicator)


def _device_line(device: Device) -> str:
    facts = []
    if device.use_percent is not None:
        facts.append(f"{device.use_percent}% busy")
    if device.total_bytes:
        used_bytes = device.used_bytes or 0
        facts.append(f"{megabytes(used_bytes)} of {megabytes(device.total_bytes)} MB")
    if device.ecc_errors is not None:
        facts.append(f"{device.ecc_errors} uncorrected ECC errors")
    for xid in device.xids:
        facts.append(f"Xid {xid}")
    if device.error:
        facts.append(device.error)
    return f"  {device.host} GPU {device.index}: {', '.join(facts)}"


def _recorder_lines(capture: Capture) -> Iterator[str]:
    ranks_by_state: defaultdict[tuple[str, int, int], list[int]] = defaultdict(list)
    for process in capture.processes:
        for state in process.recorder:
            ranks_by_state[state].append(process.rank or 0)

    for state, ranks in sorted(ranks_by_state.items()):
        group_id, enqueued, completed = state
        counts = f"enqueued {enqueued}, completed {completed}"
        yield f"  torch's NCCL recorder, PG ID {group_id}, {name_ranks(ranks)}: {counts}"


def _communicator_line(communicator: Communicator) -> str:
    ranks_by_state: defaultdict[str, list[int]] = defaultdict(list)
    for member in communicator.members:
        state = member.trouble or f"launched {member.count}"
        ranks_by_state[state].append(member.rank)

    # The word "its" says that these ranks count within the communicator.
    states = [f"its {name_ranks(ranks)}: {state}" for state, ranks in ranks_by_state.items()]
    members = "; ".join(states) or "all alike"
    return f"  NCCL's communicator {communicator.key}, of {communicator.size}: {members}"
