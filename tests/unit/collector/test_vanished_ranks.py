"""Whether the collector can tell which of two nodes ended first, when all that it hears is their hanging up."""

import pytest

from flightrec.collector.nodes import Nodes
from flightrec.evidence.records import Process, ProcessId
from flightrec.transport.messages import Heartbeat

# The analysis takes an end for the first only if it leads by this much.
CLEARLY_FIRST_S = 0.5


def heartbeat_of(rank):
    host = f"n{rank}"
    process = Process(ProcessId(0, host, 1, 1), "running", rank=rank, world_size=2)
    return Heartbeat(host, host, None, (process,), wrapped=False)


@pytest.mark.parametrize(
    ("beat_s", "gap_s", "told_apart"),
    [(0, 0.75, True), (1.6, 1.5, False), (1.6, 5, True)],
)
def test_slow_heartbeats_do_not_tell_which_of_two_close_ends_came_first(beat_s, gap_s, told_apart):
    nodes = Nodes()
    nodes.set_heartbeat_interval(beat_s)
    nodes.hear(b"first", heartbeat_of(0), 0.0)
    nodes.hear(b"second", heartbeat_of(1), 0.0)
    nodes.hear(b"second", heartbeat_of(1), gap_s)
    nodes.hang_up([b"first", b"second"])

    first, second = nodes.vanished_ranks(10.0)

    lead_s = first.vanished_s - second.vanished_s
    assert (lead_s > CLEARLY_FIRST_S) == told_apart
