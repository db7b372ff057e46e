"""What large jobs rest on: shared histories, packed evidence, and a collector that paces many agents."""

import json
import socket

import big_job
import pytest
from harness import verdict_of
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from simulated_agents import Agents, start_collector
from simulator import Job, simulate

from flightrec.analysis.pipeline import analyze
from flightrec.collector.nodes import Nodes
from flightrec.evidence.packing import Unpacker, pack
from flightrec.evidence.records import Call, Capture, Process, ProcessId
from flightrec.transport.encoding import Decoder, Shipment, decode, encode
from flightrec.transport.messages import Heartbeat, NodeCapture


def test_what_is_equal_on_two_nodes_arrives_as_one_object():
    decoder, nodes = Decoder(), [(big_job.rank(number, 256),) for number in (8, 72)]
    (one,), (other,) = (decoder.decode(encode(NodeCapture(1, node, 5.0))).processes for node in nodes)

    assert [(one,), (other,)] == nodes
    assert one.ring.calls is other.ring.calls
    assert one.stacks[0].threads[0].frames is other.stacks[1].threads[0].frames


@settings(max_examples=40)
@given(st.sampled_from(["stuck", "resized", "skipped", "extra"]), st.integers(0, 11), st.integers(1, 4))
def test_sharing_changes_no_verdict(fault, faulty, step):
    processes = tuple(simulate(Job(3, 2, 2, fault, faulty, step, 1)))
    plain, shared = (Capture("timeout", "", 5.0, each) for each in (processes, Unpacker().unpack(pack(processes))))

    assert shared == plain
    assert analyze(shared, "confirmed") == analyze(plain, "confirmed")


@pytest.mark.parametrize("damage", ["no zlib", "too few parts", "a call of no channel", "too few ages"])
def test_a_damaged_shipment_is_dropped(damage):
    process = big_job.rank(0, 128)
    rings = {"a call of no channel": {"calls": (Call(99, 1, "x"),), "ages_s": ()}, "too few ages": {"ages_s": (1.0,)}}
    packed = pack([replace(process, ring=replace(process.ring, **rings.get(damage, {})))])
    parts = {"no zlib": (b"junk",) * len(packed.parts), "too few parts": packed.parts[:1]}.get(damage, packed.parts)

    assert decode(encode(Shipment(NodeCapture(1, (), 5.0), replace(packed, parts=parts)))) is None


def test_the_culprits_own_waiters_come_first_among_many():
    verdict = analyze(big_job.capture(4096), "confirmed")

    assert [culprit.rank for culprit in verdict.culprits] == [2051]
    assert "; ranks 2048-2050,2052-2055 wait in all_reduce" in verdict.summary
    assert len(verdict.summary) < 400


def test_many_agents_are_paced_and_their_incident_opens_again(lab):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    agents, stored = Agents(512, lab.folder, 4.0), lab.folder / "big/incident-001/verdict.json"
    with start_collector(lab.folder, port) as collector:
        try:
            agents.connect(port)
            agents.until(lambda: len(agents.greeted) == 64, 120)
            agents.stuck = True
            agents.until(stored.exists, 120)
        finally:
            collector.kill()
            agents.close()
    verdict = json.loads(stored.read_text())

    assert [culprit["rank"] for culprit in verdict["culprits"]] == [big_job.culprit_of(512)]
    assert "packed" in json.loads(stored.with_name("evidence-001.json").read_text())
    assert verdict_of(stored.parent) == verdict


@pytest.mark.parametrize(("beat_s", "gap_s", "told_apart"), [(0, 0.75, True), (1.6, 1.5, False), (1.6, 5, True)])
def test_slow_heartbeats_do_not_tell_which_of_two_close_ends_came_first(beat_s, gap_s, told_apart):
    nodes = Nodes()
    nodes.allow_for(beat_s)
    for rank in range(2):
        process = Process(ProcessId(0, f"n{rank}", 1, 1), "running", rank=rank, world_size=2)
        nodes.hear(bytes([rank]), Heartbeat(f"n{rank}", f"n{rank}", None, (process,), wrapped=False), 0.0)
    nodes.hear(b"\1", nodes.beats()[1], gap_s)
    nodes.hang_up([b"\0", b"\1"])

    first, second = nodes.vanished_ranks(10.0)

    assert (first.vanished_s - second.vanished_s > 0.5) == told_apart
