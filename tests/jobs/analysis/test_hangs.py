"""Hangs of other shapes on real ranks, and pauses that are none."""

import os
import signal
import sys

import pytest
from harness import culprits, waiters


def test_a_rank_that_only_waits_in_another_group_is_not_blamed(lab):
    body = """
        pairs = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3])]
        for step in range(5):
            if (rank, step) == (3, 2):
                time.sleep(1000)
            dist.all_reduce(torch.ones(2), group=pairs[rank // 2])
            dist.barrier()
    """
    verdict = lab.run(lab.ranks(4, body), "--timeout", "2").verdict()

    assert culprits(verdict) == {3: lab.line("time.sleep(1000)")}
    assert waiters(verdict) == {("all_reduce", 2), ("barrier", 0, 1)}


@pytest.mark.parametrize("receive", ["dist.recv(x, rank - 1)", "dist.irecv(x, rank - 1).wait()"])
@pytest.mark.long
def test_a_chain_of_receives_is_followed_to_its_start(lab, receive):
    body = f"""
        x = torch.ones(2)
        for step in range(5):
            if rank > 0:
                {receive}
            elif step == 3:
                time.sleep(1000)
            if rank < 2:
                dist.send(x, rank + 1)
    """
    verdict = lab.run(lab.ranks(3, body), "--timeout", "2").verdict()

    assert culprits(verdict) == {0: lab.line("time.sleep(1000)")}
    assert [(w["op"], w["seq"], w["ranks"], w["waits_for"]) for w in verdict["waiting"]] == [
        ("recv", 4, [1], [0]),
        ("recv", 4, [2], [1]),
    ]


def test_a_rank_stopped_inside_a_collective_is_blamed_though_all_have_entered(lab):
    body = """
        dist.barrier()
        if rank == 1:
            dist.all_reduce(torch.ones(1 << 20), async_op=True)
            os.kill(os.getpid(), signal.SIGSTOP)
        else:
            wait_for("go")
            dist.all_reduce(torch.ones(1 << 20))
    """
    job = lab.run(lab.ranks(3, body), "--timeout", "4")
    pid = job.pid_of_rank(1)
    job.until(lambda: "T (stopped)" in open(f"/proc/{pid}/status").read(), "the stop")  # noqa: SIM115
    job.release()
    verdict = job.verdict()

    assert (verdict["cause"], list(culprits(verdict))) == ("stopped-process", [1])
    assert waiters(verdict) == {("all_reduce", 0, 2)}


@pytest.mark.long
def test_a_rank_stopped_at_any_moment_of_a_busy_job_is_the_only_one_blamed(lab):
    body = """
        model = torch.nn.parallel.DistributedDataParallel(
            torch.nn.Sequential(*[torch.nn.Linear(128, 128) for _ in range(4)]), bucket_cap_mb=0.05
        )
        for step in range(10**9):
            model(torch.ones(4, 128)).sum().backward()
            if step == 10:
                say("busy")
    """
    job = lab.run(lab.ranks(3, body), "--timeout", "2")
    job.prints("busy", times=3)
    os.kill(job.pid_of_rank(2), signal.SIGSTOP)

    assert list(culprits(job.verdict())) == [2]


def test_the_thread_that_holds_the_gil_gives_the_line(lab):
    body = """
        import ctypes
        def hog():
            ctypes.PyDLL(None).sleep(1000)
        dist.barrier()
        if rank == 0:
            thread = threading.Thread(target=hog)
            thread.start()
            thread.join()
        dist.barrier()
    """
    verdict = lab.run(lab.ranks(2, body), "--timeout", "2").verdict()

    assert (verdict["cause"], culprits(verdict)) == ("holding-gil", {0: lab.line("PyDLL")})


def test_a_laggard_before_the_first_collective_is_named(lab):
    body = """
        if rank == 1:
            time.sleep(1000)
        dist.monitored_barrier()
    """
    verdict = lab.run(lab.ranks(2, body), "--timeout", "2").verdict()

    assert culprits(verdict) == {1: lab.line("time.sleep(1000)")}
    assert waiters(verdict) == {("monitored_barrier", 0)}


def test_the_rank_that_issues_another_op_is_blamed(lab):
    body = """
        dist.barrier()
        if rank == 2:
            dist.broadcast(torch.ones(4), 0)
        else:
            dist.all_gather([torch.ones(4) for _ in range(3)], torch.ones(4))
    """
    verdict = lab.run(lab.ranks(3, body), "--timeout", "2").verdict()

    assert (verdict["cause"], culprits(verdict)) == ("collective-mismatch", {2: lab.line("dist.broadcast")})


@pytest.mark.long
def test_ranks_that_both_receive_first_are_a_cycle(lab):
    verdict = lab.run(lab.ranks(2, "dist.recv(torch.ones(1), 1 - rank)"), "--timeout", "2").verdict()

    assert (verdict["cause"], list(culprits(verdict))) == ("wait-cycle", [0, 1])


@pytest.mark.long
def test_a_send_and_a_receive_with_different_tags_are_a_cycle(lab):
    body = "dist.recv(torch.ones(1), 0, tag=1) if rank else dist.send(torch.ones(1), 1, tag=2)"

    assert lab.run(lab.ranks(2, body), "--timeout", "2").verdict()["cause"] == "wait-cycle"


def test_a_rank_that_waits_on_the_store_for_the_laggard_is_not_blamed(lab):
    body = """
        if rank == 2:
            time.sleep(1000)
        if rank == 1:
            dist.distributed_c10d._get_default_store().get("from rank 2")
        dist.barrier()
    """

    assert list(culprits(lab.run(lab.ranks(3, body), "--timeout", "2").verdict())) == [2]


@pytest.mark.long
def test_ranks_that_compute_while_a_collective_is_open_are_no_hang(lab):
    body = """
        work = dist.all_reduce(torch.ones(1), async_op=True) if rank == 0 else None
        until = time.monotonic() + 5  # Five times the timeout.
        while time.monotonic() < until:
            torch.ones(200, 200) @ torch.ones(200, 200)
        (work or dist.all_reduce(torch.ones(1), async_op=True)).wait()
    """
    job = lab.run(lab.ranks(2, body), "--timeout", "1", "--on-hang", "kill")

    assert (job.wait(), job.incidents()) == (0, [])


@pytest.mark.long
def test_a_long_pause_that_nobody_waits_in_is_no_hang(lab):
    body = """
        control = dist.new_group()
        standing = dist.irecv(torch.ones(1), 1, group=control) if rank == 0 else None
        # The small one finishes first, which leaves Gloo's counter behind for good.
        for work in [dist.all_reduce(torch.ones(size), async_op=True) for size in (1 << 23, 1)]:
            work.wait()
        time.sleep(5)  # Five times the timeout: the pause is what is being tested.
        dist.send(torch.ones(1), 0, group=control) if rank == 1 else standing.wait()
        dist.barrier()
    """
    job = lab.run(lab.ranks(2, body), "--timeout", "1")

    assert job.wait() == 0
    assert job.incidents() == []


def test_a_rank_whose_recording_broke_is_not_taken_for_behind(lab):
    body = """
        if rank == 0:
            sys.modules["_flightrec_hooks._callsites"].CallSites.intern = None
        for _ in range(3):
            dist.barrier()
        if rank == 2:
            time.sleep(1000)
        dist.barrier()
    """
    job = lab.run(lab.ranks(4, body), "--timeout", "2")
    verdict = job.verdict()

    assert (list(culprits(verdict)), verdict["confidence"]) == ([2], "medium")
    assert "Rank 0 is not recorded." in verdict["evidence"]
    assert job.stderr.count("recording is off") == 1


@pytest.mark.long
def test_a_ranks_children_are_captured_and_charged_to_it(lab):
    body = """
        class Data(torch.utils.data.Dataset):
            def __len__(self):
                return 4
            def __getitem__(self, index):
                time.sleep(1000 * rank)
                return index
        for batch in torch.utils.data.DataLoader(Data(), num_workers=1):
            dist.barrier()
    """
    job = lab.run(lab.ranks(2, body), "--timeout", "3")
    assert culprits(job.verdict()) == {1: lab.line("1000 * rank")}

    job.until(lambda: len(job.evidence()) == 2, "the supplement")
    capture, supplement = job.evidence()
    (child,) = [p for p in capture["processes"] if p.get("child_of", {}).get("pid") == job.pid_of_rank(1)]
    (late,) = [p for p in supplement["processes"] if p["id"] == child["id"]]
    for stacks in (child["stacks"][0], late["stacks"][-1]):
        assert "__getitem__" in {frame["function"] for thread in stacks["threads"] for frame in thread["frames"]}
    assert [stacks["tool"] for stacks in late["stacks"]] == ["gdb", "snapshot+pystack"]


def test_where_the_tap_cannot_attach_stacks_still_name_the_rank(lab):
    # A torch with nothing of what the tap needs, and collectives that wait as the real ones do.
    lab.write("torch/__init__.py", "from . import distributed\n__version__ = '1.0'")
    lab.write("torch/distributed/__init__.py", "from .distributed_c10d import *")
    lab.write(
        "torch/distributed/distributed_c10d.py",
        """
        import os
        is_available, init_process_group = lambda: True, lambda: None
        get_rank, get_world_size = lambda: int(os.environ["ME"]), lambda: 3
        def all_reduce():
            os.read(os.pipe()[0], 1)
        """,
    )
    script = "import time, torch\ndist = torch.distributed\ndist.init_process_group()\n"
    lab.write("train.py", script + "if dist.get_rank() == 1:\n    time.sleep(600)\ndist.all_reduce()\n")
    job = lab.run(["sh", "-c", f"for n in 0 1 2; do ME=$n {sys.executable} train.py & done; wait"], "--timeout", "2")

    assert culprits(job.verdict()) == {1: lab.line("sleep")}
    assert job.stderr.count("the tap cannot attach to torch 1.0") == 1
