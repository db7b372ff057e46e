"""Every rule takes a backend for the same side: the device's, or the CPU's."""

import pytest
from evidence_builder import at, capture, counter, group, rank

from flightrec.analysis import analyze
from flightrec.evidence.records import Channel


def blamed(*processes):
    verdict = analyze(capture(*processes), "confirmed")
    return [culprit.rank for culprit in verdict.culprits]


@pytest.mark.parametrize(
    ("backend", "culprits"),
    [("nccl", []), ("xccl", []), ("unheard-of", []), ("gloo", [0]), ("mpi", [0])],
)
def test_a_wait_for_the_device_excuses_a_rank_unless_its_backend_runs_on_the_cpu(backend, culprits):
    world = group(range(4), backend=backend)
    behind = rank(0, counter(world, 6), frames=at(30), native=["cudaStreamSynchronize"])
    ahead = [rank(number, counter(world, 7)) for number in (1, 2, 3)]

    assert blamed(behind, *ahead) == culprits


@pytest.mark.parametrize(
    ("backend", "culprits"),
    [("nccl", [1]), ("xccl", [1]), ("unheard-of", []), ("gloo", []), ("mpi", [])],
)
def test_an_open_receive_holds_a_rank_that_has_gone_on_only_on_a_device(backend, culprits):
    pair = group(range(2), backend=backend)
    receiver = rank(0, Channel(pair, "recv", 1, peer=1), size=2, frames=at(30))
    sender = rank(1, counter(pair, 0), size=2, frames=at(40))

    assert blamed(receiver, sender) == culprits
