"""The one answer to what a rank waits on."""

import re
from pathlib import Path

import pytest
from evidence_builder import IN_ALL_REDUCE, at, capture, counter, group, rank
from msgspec.structs import replace

from flightrec import analysis
from flightrec.analysis.view.build import view_of
from flightrec.analysis.view.waits import KnownFrom, WaitsOn, wait_of
from flightrec.evidence.records import Channel, Frame, ThreadState

PAIR = group([0, 1])
IDLE = counter(PAIR, 6, 6)
IN_RECV = at(10, replace(IN_ALL_REDUCE, function="recv"))
IN_LOADER = at(20, Frame("_try_get_data", "/env/site-packages/torch/utils/data/dataloader.py"))


def first_rank(*channels, **options):
    return rank(0, *channels, size=2, **options)


def in_system_call(process, syscall, **details):
    thread = ThreadState(process.id.pid, "python", "sleeping", syscall=syscall, **details)
    return replace(process, threads=(thread,))


def wait_of_first(process):
    job = view_of(capture(process, rank(1, IDLE, size=2)))
    return wait_of(job, job.ranks[0])


@pytest.mark.parametrize(
    ("process", "on", "known_from"),
    [
        (first_rank(counter(PAIR, 7, 6)), WaitsOn.COLLECTIVE, KnownFrom.COUNTERS),
        (first_rank(Channel(PAIR, "recv", 1, peer=1), frames=IN_RECV), WaitsOn.TRANSFER, KnownFrom.COUNTERS),
        (replace(first_rank(IDLE), queued=True), WaitsOn.COLLECTIVE, KnownFrom.BACKEND),
        (first_rank(IDLE, frames=at(10, IN_ALL_REDUCE)), WaitsOn.COLLECTIVE, KnownFrom.STACK),
        (first_rank(IDLE, native=["c10d::TCPStore::get"]), WaitsOn.STORE, KnownFrom.STACK),
        (in_system_call(first_rank(IDLE), "flock"), WaitsOn.LOCK, KnownFrom.KERNEL),
        (in_system_call(first_rank(IDLE), "read", peer="server:80"), WaitsOn.OUTSIDE_IO, KnownFrom.KERNEL),
        (first_rank(IDLE, frames=IN_LOADER), WaitsOn.CHILD, KnownFrom.STACK),
        (first_rank(IDLE, state="stopped"), WaitsOn.NOTHING, KnownFrom.KERNEL),
        (first_rank(IDLE), WaitsOn.UNKNOWN, KnownFrom.NOT_KNOWN),
    ],
)
def test_each_kind_of_wait_is_told_apart(process, on, known_from):
    wait = wait_of_first(process)

    assert wait.on is on
    assert wait.known_from is known_from


def test_a_wait_that_the_counters_show_leads_to_the_absent_ranks():
    wait = wait_of_first(first_rank(counter(PAIR, 7, 6)))

    assert wait.is_for_peers
    assert wait.leads_to == {1}


def test_a_wait_for_the_device_may_be_for_peers_though_it_leads_to_none():
    on_device = counter(group([0], backend="nccl"), 6)

    wait = wait_of_first(first_rank(on_device, frames=at(30), native=["cudaStreamSynchronize"]))

    assert wait.on is WaitsOn.DEVICE
    assert wait.is_for_peers
    assert not wait.leads_to


def test_a_reason_of_its_own_comes_before_an_open_call():
    gone_on = first_rank(counter(PAIR, 7, 6), frames=at(20))

    wait = wait_of_first(in_system_call(gone_on, "read", peer="server:80"))

    assert not wait.is_for_peers


def test_a_socket_under_torch_distributed_is_no_reason_of_its_own():
    inside = first_rank(counter(PAIR, 7, 6))

    wait = wait_of_first(in_system_call(inside, "read", peer="peer:29500"))

    assert wait.on is WaitsOn.COLLECTIVE


def test_a_wait_for_a_file_lock_leads_to_the_rank_that_holds_it():
    holder_pid = rank(1, IDLE, size=2).id.pid

    wait = wait_of_first(in_system_call(first_rank(IDLE), "flock", lock_pid=holder_pid))

    assert wait.on is WaitsOn.LOCK
    assert wait.leads_to == {1}


def test_a_file_lock_that_the_rank_holds_itself_leads_to_no_rank():
    process = first_rank(IDLE)

    wait = wait_of_first(in_system_call(process, "flock", lock_pid=process.id.pid))

    assert not wait.leads_to


@pytest.mark.parametrize("folder", ["rules", "overrides", "amendments", "blame", "fields"])
def test_no_step_reads_the_signs_of_a_wait_for_itself(folder):
    imports_signs = re.compile(r"^from flightrec\.analysis\.view.*\b(peer_signs|own_signs|libraries)\b", re.MULTILINE)
    paths = list(Path(analysis.__file__).with_name(folder).rglob("*.py"))

    assert paths
    for path in paths:
        assert not imports_signs.search(path.read_text()), f"{path.name} should ask view/waits.py"
