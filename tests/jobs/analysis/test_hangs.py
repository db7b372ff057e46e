"""Hangs of other shapes on real ranks, and pauses that are none."""

import os
import signal
import sys

import psutil
import pytest
from harness import culprits, waiters

# This is a torch with nothing of what the tap needs, whose collectives wait as the real ones do.
OLD_TORCH = {
    "torch/__init__.py": """
        from . import distributed
        __version__ = "1.0"
    """,
    "torch/distributed/__init__.py": "from .distributed_c10d import *",
    "torch/distributed/distributed_c10d.py": """
        import os
        def is_available():
            return True
        def init_process_group():
            pass
        def get_rank():
            return int(os.environ["ME"])
        def get_world_size():
            return 3
        def all_reduce():
            reading_end, writing_end = os.pipe()
            os.read(reading_end, 1)
    """,
}


def functions_in(stacks):
    functions = set()
    for thread in stacks["threads"]:
        functions.update(frame["function"] for frame in thread["frames"])
    return functions


def children_of(pid, capture):
    children = [process for process in capture["processes"] if "child_of" in process]
    return [child for child in children if child["child_of"]["pid"] == pid]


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
    waits = [(wait["op"], wait["seq"], wait["ranks"], wait["waits_for"]) for wait in verdict["waiting"]]
    assert waits == [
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
    culprit = psutil.Process(job.pid_of_rank(1))
    job.until(lambda: culprit.status() == psutil.STATUS_STOPPED, "the stop")
    job.release()
    verdict = job.verdict()

    assert verdict["cause"] == "stopped-process"
    assert list(culprits(verdict)) == [1]
    assert waiters(verdict) == {("all_reduce", 0, 2)}


@pytest.mark.long
def test_a_rank_stopped_at_any_moment_of_a_busy_job_is_the_only_one_blamed(lab):
    body = """
        layers = [torch.nn.Linear(128, 128) for _ in range(4)]
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers), bucket_cap_mb=0.05)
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

    assert verdict["cause"] == "holding-gil"
    assert culprits(verdict) == {0: lab.line("PyDLL")}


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

    assert verdict["cause"] == "collective-mismatch"
    assert culprits(verdict) == {2: lab.line("dist.broadcast")}


@pytest.mark.long
def test_ranks_that_both_receive_first_are_a_cycle(lab):
    verdict = lab.run(lab.ranks(2, "dist.recv(torch.ones(1), 1 - rank)"), "--timeout", "2").verdict()

    assert verdict["cause"] == "wait-cycle"
    assert list(culprits(verdict)) == [0, 1]


@pytest.mark.long
def test_a_send_and_a_receive_with_different_tags_are_a_cycle(lab):
    body = """
        if rank == 0:
            dist.send(torch.ones(1), 1, tag=2)
        else:
            dist.recv(torch.ones(1), 0, tag=1)
    """
    verdict = lab.run(lab.ranks(2, body), "--timeout", "2").verdict()

    assert verdict["cause"] == "wait-cycle"


def test_a_rank_that_waits_on_the_store_for_the_laggard_is_not_blamed(lab):
    body = """
        if rank == 2:
            time.sleep(1000)
        if rank == 1:
            dist.distributed_c10d._get_default_store().get("from rank 2")
        dist.barrier()
    """
    verdict = lab.run(lab.ranks(3, body), "--timeout", "2").verdict()

    assert list(culprits(verdict)) == [2]


@pytest.mark.long
def test_ranks_that_compute_while_a_collective_is_open_are_no_hang(lab):
    body = """
        if rank == 0:
            work = dist.all_reduce(torch.ones(1), async_op=True)
        until = time.monotonic() + 5  # Five times the timeout.
        while time.monotonic() < until:
            torch.ones(200, 200) @ torch.ones(200, 200)
        if rank == 1:
            work = dist.all_reduce(torch.ones(1), async_op=True)
        work.wait()
    """
    job = lab.run(lab.ranks(2, body), "--timeout", "1", "--on-hang", "kill")

    assert job.wait() == 0
    assert job.incidents() == []


@pytest.mark.long
def test_a_long_pause_that_nobody_waits_in_is_no_hang(lab):
    body = """
        control = dist.new_group()
        if rank == 0:
            standing = dist.irecv(torch.ones(1), 1, group=control)
        # The small one finishes first, which leaves Gloo's counter behind for good.
        large = dist.all_reduce(torch.ones(1 << 23), async_op=True)
        small = dist.all_reduce(torch.ones(1), async_op=True)
        large.wait()
        small.wait()
        time.sleep(5)  # Five times the timeout: the pause is what is being tested.
        if rank == 0:
            standing.wait()
        else:
            dist.send(torch.ones(1), 0, group=control)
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

    assert list(culprits(verdict)) == [2]
    assert verdict["confidence"] == "medium"
    assert "Rank 0 is not recorded." in verdict["evidence"]
    assert job.stderr.count("recording is off") == 1


@pytest.mark.long
def test_a_ranks_children_are_captured_and_charged_to_it(lab):
    body = """
        class Data(torch.utils.data.Dataset):
            def __len__(self):
                return 4
            def __getitem__(self, index):
                if rank == 1:
                    time.sleep(1000)
                return index
        for batch in torch.utils.data.DataLoader(Data(), num_workers=1):
            dist.barrier()
    """
    job = lab.run(lab.ranks(2, body), "--timeout", "3")
    assert culprits(job.verdict()) == {1: lab.line("time.sleep(1000)")}

    job.until(lambda: len(job.evidence()) == 2, "the supplement")
    capture, supplement = job.evidence()
    [child] = children_of(job.pid_of_rank(1), capture)
    [late] = [process for process in supplement["processes"] if process["id"] == child["id"]]
    assert "__getitem__" in functions_in(child["stacks"][0])
    assert "__getitem__" in functions_in(late["stacks"][-1])
    assert [stacks["tool"] for stacks in late["stacks"]] == ["gdb", "snapshot+pystack"]


def test_where_the_tap_cannot_attach_stacks_still_name_the_rank(lab):
    for name, code in OLD_TORCH.items():
        lab.write(name, code)
    script = """
        import time, torch
        dist = torch.distributed
        dist.init_process_group()
        if dist.get_rank() == 1:
            time.sleep(600)
        dist.all_reduce()
    """
    lab.write("train.py", script)
    launch = f"for n in 0 1 2; do ME=$n {sys.executable} train.py & done; wait"

    job = lab.run(["sh", "-c", launch], "--timeout", "2")

    assert culprits(job.verdict()) == {1: lab.line("sleep")}
    assert job.stderr.count("the tap cannot attach to torch 1.0") == 1
