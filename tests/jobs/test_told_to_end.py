"""Signals that are meant for the job: flightrec neither cuts its clean-up short, nor takes them for its own."""

import contextlib
import signal
import sys

import psutil
import pytest
from harness import culprits, wait_until
from test_triage import TwoNodes, at_call

from flightrec.evidence.records import Supplement
from flightrec.transport.messages import GRACE_S, Kill, NodeSupplement, RankWarned, Stopping, TakeSupplement

LAUNCHER = """
    import signal, subprocess, sys
    signal.signal(signal.SIGTERM, lambda *_: None)
    sys.exit(subprocess.call(sys.argv[1:]))
"""


def open_a_hang_whose_supplement_is_under_way(job):
    ranks = at_call(0, 5, 4), at_call(1, 4, 4)
    request = job.stall_until_captured(*ranks)
    for process in ranks:
        job.answer(request, process)
    job.beat(*ranks)
    assert len(job.opened) == 1
    return ranks


def is_killed_after_the_supplement(job, ranks):
    (request,) = [message for message in job.sent if isinstance(message, TakeSupplement)]
    job.sent.clear()
    for peer in (b"n0", b"n1"):
        job.triage.hear(peer, NodeSupplement(request.request, Supplement()), job.now)
    for _ in range(round(2 * GRACE_S / 0.25)):
        job.beat(*ranks)
    return Kill() in job.sent


@pytest.mark.parametrize(
    "stopping", [None, Stopping("SIGTERM", False), Stopping("SIGINT", False), Stopping("SIGTERM", True), RankWarned()]
)
def test_a_job_that_is_told_to_end_while_an_incident_is_open_is_not_killed(tmp_path, stopping):
    job = TwoNodes(tmp_path, on_hang="kill")
    ranks = open_a_hang_whose_supplement_is_under_way(job)

    if stopping is not None:
        job.triage.hear(b"n0", stopping, job.now)

    assert is_killed_after_the_supplement(job, ranks) == (stopping is None)


@pytest.mark.long
@pytest.mark.parametrize("told", ["the wrapper", "the ranks alone"])
def test_a_hang_that_exits_0_on_sigterm_stays_an_incident(lab, told):
    body = """
        signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
        dist.barrier()
        if rank == 1:
            time.sleep(1000)  # the fault
        work = dist.barrier(async_op=True)
        while not work.is_completed():
            time.sleep(0.05)
    """
    job = lab.run([sys.executable, lab.write("launch.py", LAUNCHER), *lab.ranks(2, body)])
    assert job.verdict()["state"] == "provisional"

    if told == "the wrapper":
        job.process.terminate()
        job.until(lambda: job.verdict()["state"] == "confirmed", "the hang to be confirmed")
    for rank in (0, 1):
        psutil.Process(job.pid_of_rank(rank)).terminate()

    assert job.wait() == 0
    assert (job.verdict()["state"], culprits(job.verdict())) == ("confirmed", {1: lab.line("the fault")})


def test_ranks_that_alone_get_sigterm_are_not_killed_while_they_save(lab):
    body = """
        warnings = []
        def on_sigterm(*_):
            warnings.append(1)
        signal.signal(signal.SIGTERM, on_sigterm)
        assert signal.getsignal(signal.SIGTERM) is on_sigterm
        say("ready")
        warned = torch.zeros(1)
        while not warned.item():
            warned = torch.tensor([float(len(warnings))])
            dist.all_reduce(warned)
            time.sleep(0.05)
        if rank == 0:
            wait_for("go")
            say("saved")
        dist.barrier()
    """
    job = lab.run(lab.ranks(2, body), "--timeout", "1", "--on-hang", "kill")
    job.prints("ready", times=2)

    psutil.Process(job.pid_of_rank(1)).terminate()
    job.verdict()
    lab.collect()  # The job would have been killed before this capture is done.
    job.release()

    assert job.wait() == 0, job.stderr
    assert "saved" in job.stdout
    assert "ending the job" not in job.stderr


def test_a_sigusr1_that_every_process_gets_is_no_order_to_capture(lab):
    script = """
        import os, signal, time
        signal.signal(signal.SIGUSR1, lambda *_: print("warned", flush=True))
        print("ready", flush=True)
        while not os.path.exists("go"):
            time.sleep(0.02)
    """
    job = lab.run([sys.executable, lab.write("train.py", script)])
    job.prints("ready")
    assert lab.flightrec("top", "--out", "flightrec-out").returncode == 0  # Both daemons are up.
    agent = job.daemon("agent")

    for process in job.processes():
        with contextlib.suppress(psutil.Error):
            process.send_signal(signal.SIGUSR1)
    job.prints("warned")
    lab.collect()  # It takes longer than the agent waits, and comes after any capture that the signal started.

    assert len(job.incidents()) == 1
    assert "flightrec: H" not in job.stderr
    agent.send_signal(signal.SIGUSR1)
    wait_until(lambda: "Report:" in job.stderr, "the capture that the agent alone was asked for")
