"""Every cause, on its real example."""

import json
import sys

import pytest
from catalogue import FAULTS
from harness import EXAMPLES, culprits, line_of, python, torchrun

# torchrun's part, without importing torch five times.
LAUNCHER = """
    import os, runpy, socket, sys, torch, torch.distributed as dist, torch._dynamo
    with socket.create_server(("127.0.0.1", 0)) as server:
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(server.getsockname()[1]), WORLD_SIZE="4")
    del sys.argv[0]
    sys.path.insert(0, os.path.dirname(sys.argv[0]))
    for rank in range(4):
        if os.fork() == 0:
            os.environ["RANK"] = str(rank)
            runpy.run_path(sys.argv[0], run_name="__main__")
            sys.exit()
    sys.exit(any([os.wait()[1] for _ in range(4)]))
"""
# These have tests of their own, under torchrun.
ELSEWHERE = {"http_reply", "gil_held", "stopped_rank", "ddp_backward", "two_laggards", "worker_abort", "native_race"}
ELSEWHERE |= {"transport_fault", "hidden_exception", "killed_rank", "uncaught_exception"}


def example(lab, name, *arguments):
    if name == "missed_init":  # Only a launcher's variables can name a rank that never joins.
        return torchrun(EXAMPLES / f"{name}.py", *arguments)
    return [sys.executable, str(lab.write("launch.py", LAUNCHER)), str(EXAMPLES / f"{name}.py"), *arguments]


@pytest.mark.long
@pytest.mark.parametrize("fault", [fault for fault in FAULTS if fault.name not in ELSEWHERE], ids=lambda f: f.name)
def test_the_culprit_and_the_cause_are_right(lab, fault):
    rank, script = fault.ranks[len(fault.name) % len(fault.ranks)], EXAMPLES / f"{fault.name}.py"
    job = lab.run(example(lab, fault.name, "--ranks", str(rank)), "--timeout", "2")
    job.prints("fault at step")
    verdict = job.verdict()

    assert set(culprits(verdict)) == fault.culprits(rank), verdict["summary"]
    assert verdict["cause"] in fault.causes
    assert fault.mention in json.dumps(verdict)
    assert verdict["next_steps"]
    if "# the fault" in script.read_text():
        assert set(culprits(verdict).values()) == {line_of(script, "# the fault")}


@pytest.mark.long
@pytest.mark.parametrize("habit", ["computing", "finishing-alone", "standing-irecv"])
def test_these_are_never_a_hang(lab, habit):
    job = lab.run(example(lab, "healthy", "--habit", habit, "--pause", "5"), "--timeout", "2", "--on-hang", "kill")

    assert (job.wait(), job.incidents()) == (0, [])


@pytest.mark.long
def test_under_auto_a_rank_that_works_gets_a_notice_and_no_verdict(lab):
    body = """
        dist.barrier()
        while rank == 0 and not os.path.exists("go"):
            torch.ones(100, 100) @ torch.ones(100, 100)
        dist.barrier()
    """
    job = lab.run(lab.ranks(2, body))
    job.prints("notice: Rank 0 is still working")
    job.release()

    assert (job.wait(), list(job.out.glob("*/*")), job.stderr.count("notice")) == (0, [], 1)


@pytest.mark.long
def test_under_auto_a_job_is_captured_before_its_backend_gives_up(lab):
    body = """
        import datetime
        group = dist.new_group(timeout=datetime.timedelta(seconds=15))
        time.sleep(1000 * rank)
        dist.barrier(group)
    """
    job = lab.run(lab.ranks(2, body))

    assert list(culprits(job.verdict())) == [1]
    assert job.evidence()[0]["trigger"] == "timeout"


def test_collect_on_a_healthy_job_names_its_straggler(lab):
    body = """
        for step in range(10**9):
            time.sleep(0.1 * (rank == 2))
            dist.barrier()
            if step == 20:
                say("warm")
    """
    job = lab.run(lab.ranks(3, body))
    job.prints("warm")
    verdict = lab.collect()

    assert (verdict["kind"], verdict["culprits"], [s["rank"] for s in verdict["stragglers"]]) == ("healthy", [], [2])
    assert "Rank 2 is a straggler" in verdict["summary"]


@pytest.mark.parametrize("holders_move", ["time.sleep(1000)", "dist.barrier()"])
@pytest.mark.long
def test_ranks_that_wait_for_another_ranks_lock_are_not_blamed(lab, holders_move):
    body = f"""
        import fcntl
        lock = open("cache.lock", "w")
        if rank == 0:
            fcntl.flock(lock, fcntl.LOCK_EX)
        dist.barrier()
        if rank == 0:
            {holders_move}
        if rank < 3:
            fcntl.flock(lock, fcntl.LOCK_EX)
        dist.barrier()
    """
    verdict = lab.run(lab.ranks(4, body), "--timeout", "2").verdict()

    assert list(culprits(verdict)) == [0]
    assert "cache.lock, which rank 0 holds" in verdict["evidence"][0]


def test_a_rank_that_goes_on_after_the_others_have_finished_is_the_odd_one(lab):
    body = """
        for step in range(5 + (rank == 1)):
            dist.all_reduce(torch.ones(1))
    """
    verdict = lab.run(lab.ranks(3, body), "--timeout", "2").verdict()

    assert (verdict["cause"], list(culprits(verdict))) == ("diverged", [1])


@pytest.mark.long
def test_when_all_have_entered_and_none_completes_nobody_is_blamed(lab):
    verdict = lab.run(example(lab, "stalled_transport"), "--timeout", "2").verdict()

    assert (verdict["cause"], verdict["culprits"]) == ("stuck-in-collective", [])


@pytest.mark.long
def test_a_world_size_larger_than_the_job_blames_nobody(lab):
    code = "import torch.distributed as d, os; d.init_process_group('gloo', f'file://{os.getcwd()}/s', None, 2, 0)"
    verdict = lab.run(python(code), "--timeout", "2").verdict()

    assert (verdict["cause"], verdict["culprits"]) == ("wrong-world-size", [])


def test_one_process_with_no_collectives_has_its_mutex_cycle_named(lab):
    script = lab.write(
        "train.py",
        """
        import ctypes, threading
        libc, both = ctypes.CDLL(None), threading.Barrier(2)
        a, b = ctypes.create_string_buffer(64), ctypes.create_string_buffer(64)
        def work(first, second):
            libc.pthread_mutex_lock(first)
            both.wait()
            libc.pthread_mutex_lock(second)
        for order in ((a, b), (b, a)):
            threading.Thread(target=work, args=order).start()
        """,
    )
    job = lab.run([sys.executable, str(script)], "--timeout", "2", "--on-hang", "kill")

    assert job.wait() == 124
    assert (job.verdict()["cause"], culprits(job.verdict())) == ("mutex-deadlock", {0: lab.line("lock(second)")})
    assert (job.incidents()[0] / "report.txt").read_text().count("lock(second)") >= 3


def test_one_process_that_works_is_no_hang(lab):
    code = "import time\nuntil = time.monotonic() + 5\nwhile time.monotonic() < until: pass"
    job = lab.run(python(code), "--timeout", "1", "--on-hang", "kill")

    assert (job.wait(), job.incidents()) == (0, [])
