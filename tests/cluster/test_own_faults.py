"""Whatever happens to flightrec between nodes, the job goes on, and what evidence there is gets kept."""

import json
import sys

import pytest
from cluster_checks import analyzed, culprit_ranks, exit_statuses
from harness import FLIGHTREC, culprits, tcp_ports, waiters
from hosts import CRASH, HANG, STEADY, after_some_steps, torchrun_on, train


def pair(net, lab, body, *flags, before=()):
    """Starts one rank on each node, with the collector on the first. `before` starts the second node's command."""
    script = train(lab, body)
    jobs = []
    for rank, node in enumerate(net.nodes):
        place = {"RANK": str(rank), "WORLD_SIZE": "2", "MASTER_ADDR": "n1", "MASTER_PORT": "29500"}
        command = [FLIGHTREC, "run", *flags, "--", sys.executable, script]
        if rank == 1:
            command = [*before, *command]
        jobs.append(node.start(lab, command, place))
        jobs[0].daemon("collector")
    for job in jobs:
        job.prints("recording 2 of 2 ranks")
    return jobs


def cut_the_link(net, job):
    (port,) = tcp_ports(job.daemon("collector"))
    net.n2.drop(f"tcp dport {port}")


def merged(lab):
    return analyzed(lab, "flightrec-out")


def test_killed_daemons_are_restarted_and_find_each_other_again(net, lab):
    first, second = pair(net, lab, after_some_steps(HANG.format(rank=1)), "--timeout", "3")
    for job, daemon in ((second, "agent"), (first, "collector")):
        job.daemon(daemon).kill()
        job.prints(f"the {daemon} has died, so another is started")

    first.release("now")
    first.prints("flightrec: HANG. Rank 1")
    first.release()

    assert [first.wait(), second.wait()] == [0, 0]
    assert len(first.incidents()) == 1


def test_a_stopped_agent_is_no_hang_and_a_verdict_names_its_node(net, lab):
    first, second = pair(net, lab, after_some_steps(HANG.format(rank=1)), "--timeout", "2")
    agent = second.daemon("agent")
    agent.suspend()
    first.prints("no word from the agent on n2 (rank 1)")
    assert first.incidents() == []

    first.release("now")
    verdict = first.verdict()
    assert verdict["cause"] == "node-lost"
    assert verdict["culprits"] == []
    assert verdict["missing"] == [{"host": "n2", "ranks": [1]}]

    agent.resume()
    first.until(lambda: culprit_ranks(first.verdict()) == [1], "the verdict to be completed")
    agent.suspend()
    first.release()
    assert [first.wait(), second.wait()] == [0, 0]


@pytest.mark.parametrize("culprit", [0, 1])
def test_an_agent_that_is_cut_off_keeps_a_hang_for_analyze_to_merge(net, lab, culprit):
    first, second = pair(net, lab, after_some_steps(HANG.format(rank=culprit)), "--timeout", "2")
    cut_the_link(net, first)
    second.prints("no word from the collector on n1")

    first.release("now")
    first.until(lambda: len(list(first.out.glob("*/[ip]*-00?"))) == 2, "each node's evidence")

    verdict = merged(lab)
    assert culprit_ranks(verdict) == [culprit]
    assert verdict["missing"] == []
    assert waiters(verdict) == {("all_reduce", 1 - culprit)}
    first.release()
    assert [first.wait(), second.wait()] == [0, 0]


def test_an_agent_that_is_cut_off_keeps_a_crash(net, lab):
    first, second = pair(net, lab, CRASH.format(rank=1), "--timeout", "600")
    cut_the_link(net, first)
    second.release("crash")

    assert [first.wait(), second.wait()] == [1, 139]
    assert "flightrec: CRASH. Rank 1" in second.stderr
    for incident in first.incidents():
        verdict = json.loads((incident / "verdict.json").read_text())
        assert not verdict["culprits"]
    assert culprits(merged(lab)) == {1: lab.line("the fault")}


@pytest.mark.parametrize("lost", [0, 1], ids=["the-collector's", "another"])
def test_a_lost_node_is_reported_as_such(net, lab, lost):
    jobs = pair(net, lab, STEADY, "--timeout", "3")
    net.nodes[lost].drop("meta l4proto tcp")
    for process in jobs[lost].processes():
        process.suspend()
    for process in jobs[lost].processes():
        process.kill()

    jobs[1 - lost].prints(f"ode n{lost + 1} (rank {lost}) is lost")
    jobs[1 - lost].until(lambda: list(jobs[0].out.glob("*/*/verdict.json")), "the evidence")

    verdict = merged(lab)
    assert verdict["cause"] == "node-lost"
    assert verdict["culprits"] == []
    assert verdict["missing"] == [{"host": f"n{lost + 1}", "ranks": [lost]}]


@pytest.mark.parametrize("skew", ["+3h", "-3h"])
def test_a_skewed_clock_does_not_reorder_faults(net, lab, skew):
    seconds = int(skew[:-1]) * 3600
    body = f"""
        if rank == {int(seconds > 0)}:
            wait_for("crash")
            open("crashing", "w").close()
            raise ValueError("first")
        wait_for("crashing")
        time.sleep(0.5)
        raise KeyError("second")
    """
    shifted = ["unshare", "--time", "--fork", f"--monotonic={seconds if seconds > 0 else -10}"]
    lab.write("skew/sitecustomize.py", f"import time; time.time = lambda real=time.time: real() + {seconds}")
    wall = ["env", f"PYTHONPATH={lab.folder}/skew"]
    jobs = pair(net, lab, body, "--timeout", "600", before=[*shifted, *wall])
    jobs[0].release("crash")

    assert exit_statuses(jobs) == [1, 1]
    assert jobs[0].verdict()["fault"]["exception"] == "ValueError"
    assert culprit_ranks(jobs[0].verdict()) == [int(seconds > 0)]


def test_with_the_disk_full_the_verdict_is_still_printed_on_every_node(net, lab):
    (lab.folder / "flightrec-out").mkdir()
    for node in net.nodes:
        node.sh(
            f"cd {lab.folder}; mount -t tmpfs -o size=4k tmpfs flightrec-out; head -c 4096 /dev/zero >flightrec-out/x"
        )
    script = train(lab, HANG.format(rank=1))
    flags = ("--timeout", "2", "--collector", "n1:7000")
    secret = {"FLIGHTREC_SECRET": "s"}
    jobs = [node.run(lab, torchrun_on(n, script), *flags, env=secret) for n, node in enumerate(net.nodes)]

    for job in jobs:
        job.prints("flightrec: HANG. Rank 1")
    jobs[0].release()

    assert exit_statuses(jobs) == [0, 0]
    assert "No space left on device" in jobs[0].stderr


def test_with_the_disk_full_and_no_other_way_to_meet_the_job_still_runs(net, lab):
    (lab.folder / "flightrec-out").mkdir()
    for node in net.nodes:
        node.sh(f"cd {lab.folder}; mount -t tmpfs -o nr_inodes=1 tmpfs flightrec-out")
    script = train(lab, STEADY)
    jobs = [node.run(lab, torchrun_on(n, script)) for n, node in enumerate(net.nodes)]

    for job in jobs:
        job.prints("this one is recorded by itself")
    jobs[0].release()

    assert exit_statuses(jobs) == [0, 0]
