"""A process that is no rank crashes. That is the job's crash only if a rank then fails or hangs because of it."""

import sys

import pytest
from harness import culprits

SEGFAULT = "import ctypes; ctypes.string_at(0)"
HELPER = f"""
    import subprocess
    dist.barrier()
    if rank == 1:
        say(f"the helper gave {{subprocess.run([sys.executable, '-c', {SEGFAULT!r}]).returncode}}")
    for step in range(3):
        dist.barrier()
"""
POOL = """
    import ctypes, multiprocessing
    def work(item):
        ctypes.string_at(8)  # the fault
    globals()["work"], work.__qualname__ = work, "work"
"""


def test_one_that_the_job_outlives_is_no_incident_and_runs_no_command(lab):
    job = lab.run(lab.ranks(2, HELPER), "--on-incident", "touch told")

    assert job.wait() == 0
    assert "the helper gave -11" in job.stdout
    assert "CRASH" not in job.stderr
    assert not job.out.exists()
    assert not (lab.folder / "told").exists()


def test_one_beside_the_ranks_that_the_job_outlives_is_no_incident(lab):
    ranks = " ".join(lab.ranks(2, "dist.barrier(); say('formed'); wait_for('go')"))
    beside = f"until [ -e crash ]; do sleep 0.05; done; {sys.executable} -c '{SEGFAULT}'; echo the helper gave $?"
    job = lab.run(["sh", "-c", f"({beside}) & {ranks}"])
    job.prints("formed", times=2)
    job.release("crash")
    job.prints("the helper gave 139")
    job.release()

    assert job.wait() == 0
    assert not job.out.exists()


@pytest.mark.parametrize("guilty", [0, 1])
@pytest.mark.parametrize(("then", "kind"), [("raise ValueError('the bug')", "crash"), ("time.sleep(1000)", "hang")])
def test_it_hides_nothing_of_a_fault_that_follows_at_once(lab, guilty, then, kind):
    body = HELPER + f"    if rank == {guilty}:\n        {then}  # the fault\n    dist.barrier()"
    job = lab.run(lab.ranks(2, body), "--timeout", "2", "--on-hang", "kill")
    job.wait()

    assert "the helper gave -11" in job.stdout
    assert len(job.incidents()) == 1
    assert (job.verdict()["kind"], culprits(job.verdict())) == (kind, {guilty: lab.line("# the fault")})
    assert ("Earlier, a child process of rank 1" in " ".join(job.verdict()["evidence"])) == (guilty == 1)


@pytest.mark.parametrize("then", ["subprocess.run(helper, check=True)", "sys.exit(subprocess.call(helper) and 1)"])
def test_one_that_its_parent_fails_of_is_the_cause(lab, then):
    helper = lab.write("helper.py", SEGFAULT)
    code = f"import subprocess, sys\nhelper = [sys.executable, {str(helper)!r}]\n{then}"
    job = lab.run([sys.executable, lab.write("train.py", code)])

    assert job.wait() == 1
    verdict = job.verdict()
    assert (verdict["cause"], verdict["fault"]["child"]) == ("fatal-signal", True)
    assert verdict["culprits"][0]["site"]["file"] == str(helper)


def test_a_pool_that_waits_for_its_dead_worker_is_that_workers_crash(lab):
    body = POOL + "    rank and multiprocessing.get_context('fork').Pool(1).map(work, [1])\n    dist.barrier()"
    job = lab.run(lab.ranks(2, body), "--timeout", "2", "--on-hang", "kill")

    assert job.wait() == 124
    assert (job.verdict()["kind"], culprits(job.verdict())) == ("crash", {1: lab.line("the fault")})
    assert "still waits for it" in job.verdict()["summary"]


@pytest.mark.parametrize(
    "wait",
    [
        "child = context.Process(target=time.sleep, args=[1000]); child.start(); child.join()",
        "context.Pool(1).map(slow_task, [1000])",
    ],
    ids=["join", "pool"],
)
def test_a_later_wait_for_a_living_worker_is_not_put_down_to_the_dead_one(lab, wait):
    body = f"""
    context = multiprocessing.get_context("fork")
    global slow_task
    def slow_task(seconds):
        time.sleep(seconds)
    if rank == 1:
        pool = context.Pool(1)
        worker = pool._pool[0]
        pool.apply_async(work, [1])
        while worker.exitcode is None:
            time.sleep(0.02)
        say(f"the worker has ended with {{worker.exitcode}}")
        {wait}
    dist.barrier()
    """
    job = lab.run(lab.ranks(2, POOL + body), "--timeout", "4")
    job.prints("the worker has ended with -11")

    verdict = job.verdict()
    assert (verdict["kind"], list(culprits(verdict))) == ("hang", [1])


@pytest.mark.long
def test_with_no_flags_a_lone_process_is_reported_if_it_waits_for_a_dead_worker_and_not_if_it_idles(lab):
    start = "import os, time\nif 1:" + POOL + "    pool = multiprocessing.get_context('fork').Pool(1)\n"
    idle = lab.write("idle.py", start + "    pool.apply_async(work, [1])\n    time.sleep(1000)")
    idling = lab.run([sys.executable, idle], "--out", "idle-out")
    idling.daemon("collector")
    stuck = lab.write("train.py", start + "    time.sleep(3)\n    pool.map(work, [1])")

    verdict = lab.run([sys.executable, stuck]).verdict()

    assert (verdict["kind"], verdict["state"]) == ("crash", "provisional")
    assert culprits(verdict) == {0: lab.line("the fault")}
    assert not list(lab.folder.glob("idle-out/*/incident-*"))
