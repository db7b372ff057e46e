"""A process that is no rank crashes. That is the job's crash only if a rank then fails or hangs because of it."""

import sys

import pytest
from harness import culprits

SEGFAULT = "import ctypes; ctypes.string_at(0)"

# These two are the starts of a rank's body. What a test adds to them must be indented alike.
CRASHING_HELPER = f"""
        import subprocess
        dist.barrier()
        if rank == 1:
            helper = subprocess.run([sys.executable, "-c", {SEGFAULT!r}])
            say(f"the helper gave {{helper.returncode}}")
        for step in range(3):
            dist.barrier()
"""
CRASHING_TASK = """
        import ctypes, multiprocessing, time
        context = multiprocessing.get_context("fork")
        global work  # A pool can pickle only a global function.
        def work(item):
            ctypes.string_at(8)  # the fault
"""


def test_one_that_the_job_outlives_is_no_incident_and_runs_no_command(lab):
    job = lab.run(lab.ranks(2, CRASHING_HELPER), "--on-incident", "touch told")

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
    body = f"""
        if rank == {guilty}:
            {then}  # the fault
        dist.barrier()
    """
    job = lab.run(lab.ranks(2, CRASHING_HELPER + body), "--timeout", "2", "--on-hang", "kill")
    job.wait()

    assert "the helper gave -11" in job.stdout
    assert len(job.incidents()) == 1
    verdict = job.verdict()
    assert verdict["kind"] == kind
    assert culprits(verdict) == {guilty: lab.line("# the fault")}
    mentions_the_helper = "Earlier, a child process of rank 1" in " ".join(verdict["evidence"])
    assert mentions_the_helper == (guilty == 1)


@pytest.mark.parametrize(
    "then", ["subprocess.run(helper, check=True)", "sys.exit(1 if subprocess.call(helper) else 0)"]
)
def test_one_that_its_parent_fails_of_is_the_cause(lab, then):
    helper = lab.write("helper.py", SEGFAULT)
    code = f"""
        import subprocess, sys
        helper = [sys.executable, {str(helper)!r}]
        {then}
    """
    job = lab.run([sys.executable, lab.write("train.py", code)])

    assert job.wait() == 1
    verdict = job.verdict()
    assert verdict["cause"] == "fatal-signal"
    assert verdict["fault"]["child"] is True
    assert verdict["culprits"][0]["site"]["file"] == str(helper)


def test_a_pool_that_waits_for_its_dead_worker_is_that_workers_crash(lab):
    body = """
        if rank == 1:
            context.Pool(1).map(work, [1])
        dist.barrier()
    """
    job = lab.run(lab.ranks(2, CRASHING_TASK + body), "--timeout", "2", "--on-hang", "kill")

    assert job.wait() == 124
    assert job.verdict()["kind"] == "crash"
    assert culprits(job.verdict()) == {1: lab.line("the fault")}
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
    job = lab.run(lab.ranks(2, CRASHING_TASK + body), "--timeout", "4")
    job.prints("the worker has ended with -11")

    verdict = job.verdict()
    assert verdict["kind"] == "hang"
    assert list(culprits(verdict)) == [1]


@pytest.mark.long
def test_with_no_flags_a_lone_process_is_reported_if_it_waits_for_a_dead_worker_and_not_if_it_idles(lab):
    goes_on_to_idle = """
        pool = context.Pool(1)
        pool.apply_async(work, [1])
        time.sleep(1000)
    """
    # It begins later, so that the idle job would be reported first if it were reported at all.
    waits_for_the_result = """
        pool = context.Pool(1)
        time.sleep(3)
        pool.map(work, [1])
    """
    idle = lab.write("idle.py", CRASHING_TASK + goes_on_to_idle)
    stuck = lab.write("train.py", CRASHING_TASK + waits_for_the_result)
    idling = lab.run([sys.executable, idle], "--out", "idle-out")
    idling.daemon("collector")

    verdict = lab.run([sys.executable, stuck]).verdict()

    assert verdict["kind"] == "crash"
    assert verdict["state"] == "provisional"
    assert culprits(verdict) == {0: lab.line("the fault")}
    assert not list(lab.folder.glob("idle-out/*/incident-*"))
