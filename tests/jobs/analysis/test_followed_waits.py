"""A culprit's wait is followed to its end: into a thread, a task, a retry, a debugger or a pool's worker."""

import subprocess
import textwrap

import pytest
from harness import culprits

pytestmark = pytest.mark.long

SILENT_SERVER = """
import socket
server = socket.create_server(("127.0.0.1", 0))
address = server.getsockname()
"""


def hang_of_rank_1(lab, code, **options):
    """Rank 1 runs the code while rank 0 waits. Returns the verdict, and the port of a server that never answers."""
    on_rank_1 = SILENT_SERVER + 'say(f"port {address[1]}")\n' + textwrap.dedent(code)
    body = f"dist.barrier()\nif rank == 1:\n{textwrap.indent(on_rank_1, '    ')}\ndist.barrier()"
    job = lab.run(lab.ranks(2, body), "--timeout", "3", **options)
    verdict = job.verdict()
    _, _, after = job.stdout.partition("port ")
    return verdict, after.split()[0]


@pytest.mark.parametrize(
    "wait",
    [
        "list(concurrent.futures.ThreadPoolExecutor(3).map(score, range(3)))",
        "multiprocessing.pool.ThreadPool(3).map(score, range(3))",
        "threading.Thread(target=score, args=(2,)).start(); queue.Queue().get()",
    ],
    ids=["executor", "pool", "feeder"],
)
def test_a_wait_for_another_thread_is_named_at_that_threads_line(lab, wait):
    code = f"""
        import concurrent.futures, multiprocessing.pool, queue
        def score(index):
            if index == 2:
                socket.create_connection(address).recv(1)  # the fault
        {wait}
    """
    verdict, port = hang_of_rank_1(lab, code)

    assert culprits(verdict) == {1: lab.line("the fault")}
    assert verdict["cause"] == "blocked-on-socket"
    assert f"which is blocked reading from 127.0.0.1:{port}" in verdict["summary"]


def test_a_thread_that_only_sleeps_is_not_taken_for_a_queues_feeder(lab):
    code = """
        import queue
        threading.Thread(target=lambda: time.sleep(1000)).start()
        queue.Queue().get()  # the fault
    """
    verdict, _ = hang_of_rank_1(lab, code)

    assert culprits(verdict) == {1: lab.line("the fault")}


def test_an_idle_event_loop_is_named_at_the_line_of_its_task(lab):
    code = """
        import asyncio
        async def heartbeat():
            await asyncio.sleep(1000)
        async def call_tool():
            reader, writer = await asyncio.open_connection(*address)
            await reader.readline()  # the fault
        async def main():
            await asyncio.gather(heartbeat(), asyncio.create_task(call_tool(), name="rollout-2"))
        asyncio.run(main())
    """
    verdict, port = hang_of_rank_1(lab, code)

    assert culprits(verdict) == {1: lab.line("the fault")}
    assert f'task "rollout-2", which is suspended on a socket to 127.0.0.1:{port}' in verdict["summary"]


def test_of_tasks_that_wait_for_one_lock_the_one_that_has_got_furthest_is_named(lab):
    code = """
        import asyncio
        async def fetch(lock):
            async with lock:  # the fault
                pass
        async def judge(lock):
            async with lock:
                await fetch(lock)
        async def main():
            lock = asyncio.Lock()
            await asyncio.gather(*(asyncio.create_task(judge(lock), name=name) for name in "cba"))
        asyncio.run(main())
    """
    verdict, _ = hang_of_rank_1(lab, code)

    assert culprits(verdict) == {1: lab.line("the fault")}


def test_a_credential_in_a_tasks_name_is_masked(lab):
    code = """
        import asyncio
        async def fetch():
            await asyncio.Event().wait()
        async def main():
            await asyncio.create_task(fetch(), name="fetch " + os.environ["HF_TOKEN"])
        asyncio.run(main())
    """
    secret = "q8Zr31LmXv07TkWc55Hd"
    hang_of_rank_1(lab, code, env={"HF_TOKEN": secret})

    (job,) = lab.jobs
    assert "fetch " in str(job.evidence())
    assert secret not in str(job.evidence()) + job.stderr


def test_a_retry_loop_is_named_with_the_type_of_its_exception_and_not_its_message(lab):
    code = """
        while True:
            try:
                raise ConnectionRefusedError("hid" + "den")  # the fault
            except OSError:
                time.sleep(30)
    """
    verdict, _ = hang_of_rank_1(lab, code)

    assert culprits(verdict) == {1: lab.line("the fault")}
    assert verdict["cause"] == "retrying"
    assert "ConnectionRefusedError" in verdict["summary"]
    assert "hidden" not in str(lab.jobs[0].evidence())


def test_a_wait_for_a_client_names_its_port(lab):
    verdict, port = hang_of_rank_1(lab, "server.accept()  # the fault")

    assert culprits(verdict) == {1: lab.line("the fault")}
    assert f"waiting for a client to connect to 127.0.0.1:{port}" in verdict["summary"]


def test_a_breakpoint_that_was_left_is_named(lab):
    verdict, _ = hang_of_rank_1(lab, "breakpoint()", stdin=subprocess.PIPE)

    assert list(culprits(verdict)) == [1]
    assert verdict["cause"] == "at-breakpoint"


@pytest.mark.parametrize(
    "call",
    ["multiprocessing.Pool(2).map(tokenize, rows)", "list(ProcessPoolExecutor(2).map(tokenize, rows))"],
    ids=["pool", "executor"],
)
def test_an_exception_in_a_pools_worker_has_the_workers_line(lab, call):
    body = f"""
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor
        global tokenize
        def tokenize(text):
            return text.split()  # the fault
        rows = ["a b", None]
        if rank == 1:
            {call}
        dist.barrier()
    """
    verdict = lab.run(lab.ranks(2, body)).verdict()

    assert culprits(verdict) == {1: lab.line("the fault")}
    assert verdict["fault"]["exception"] == "AttributeError"
    assert "Traceback" not in " ".join(verdict["evidence"])


def test_the_verdict_does_not_begin_in_the_middle_of_a_progress_bar(lab):
    hang_of_rank_1(lab, 'os.write(2, b"\\r 20%|##  |"); time.sleep(1000)')

    lab.jobs[0].prints("HANG")

    assert "\nflightrec: HANG" in lab.jobs[0].stderr
    assert "\n\nflightrec:" not in lab.jobs[0].stderr
