"""Signals that are meant for the job: flightrec neither cuts its clean-up short, nor takes them for its own."""

import contextlib
import signal
import sys

import psutil
import pytest
from harness import culprits, wait_until

LAUNCHER = """
    import signal, subprocess, sys
    signal.signal(signal.SIGTERM, lambda *_: None)
    sys.exit(subprocess.call(sys.argv[1:]))
"""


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
    launcher = lab.write("launch.py", LAUNCHER)
    job = lab.run([sys.executable, launcher, *lab.ranks(2, body)])
    assert job.verdict()["state"] == "provisional"

    if told == "the wrapper":
        job.process.terminate()
        job.until(lambda: job.verdict()["state"] == "confirmed", "the hang to be confirmed")
    for rank in (0, 1):
        psutil.Process(job.pid_of_rank(rank)).terminate()

    assert job.wait() == 0
    verdict = job.verdict()
    assert verdict["state"] == "confirmed"
    assert culprits(verdict) == {1: lab.line("the fault")}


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
    # If the job were going to be killed, that would happen before this capture is done.
    lab.collect()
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
    # `top` is answered only once both daemons are up.
    top = lab.flightrec("top", "--out", "flightrec-out")
    assert top.returncode == 0
    agent = job.daemon("agent")

    for process in job.processes():
        with contextlib.suppress(psutil.Error):
            process.send_signal(signal.SIGUSR1)
    job.prints("warned")
    # This takes longer than the agent waits, and comes after any capture that the signal has started.
    lab.collect()

    assert len(job.incidents()) == 1
    assert "flightrec: H" not in job.stderr
    agent.send_signal(signal.SIGUSR1)
    wait_until(lambda: "Report:" in job.stderr, "the capture that the agent alone was asked for")
