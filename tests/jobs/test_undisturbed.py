"""No capture makes a system call of the job's fail, or return early."""

import ctypes
import os
import re
import signal
import subprocess

import psutil
import pytest
from harness import SUPPORT, culprits, wait_until

from flightrec.agent.processes.procfs import thread_states
from flightrec.programs.unwind import pause

THREADS = 24
STOPPED_BY_A_SIGNAL = {"accept", "recv", "connect", "send", "epoll_wait", "semop", "sigwaitinfo", "long_send"}

PARK = """
    import ctypes, flightrec
    def park():
        library = ctypes.CDLL("./blocking_calls.so")
        say(f"pid {os.getpid()} has parked {library.park()} threads on semaphore {library.semaphore_id()}")
"""


@pytest.fixture
def parking(lab):
    source = SUPPORT / "blocking_calls.c"
    build = ["cc", "-O1", "-w", "-shared", "-fPIC", "-pthread", "-o", lab.folder / "blocking_calls.so", source]
    subprocess.run(build, check=True)
    yield
    for job in lab.jobs:
        job.end()
        for semaphore in re.findall(r"on semaphore (\d+)", job.stdout):
            ctypes.CDLL(None).semctl(int(semaphore), 0, 0)


def parked(job, count=1):
    """The pids, once their threads are in their calls."""
    job.prints(f"has parked {THREADS} threads", times=count)
    pids = [int(pid) for pid in re.findall(r"pid (\d+) has parked", job.stdout)]
    for pid in pids:
        job.until(lambda pid=pid: sum(bool(thread.syscall) for thread in thread_states(pid)) >= THREADS, "the calls")
    return pids


def tools_that_saw_the_threads(job):
    found = set()
    for incident in range(1, len(job.incidents()) + 1):
        for part in job.evidence(incident):
            for process in part.get("processes", ()):
                for look in process.get("stacks", ()):
                    if "parked_in_epoll_wait" in str(look) and "parked_in_long_send" in str(look):
                        found.add(look["tool"])
    return found


def test_the_parked_threads_do_notice_a_stop(lab, parking):
    job = lab.start(lab.ranks(1, PARK + "    park(), wait_for('go')"))
    (pid,) = parked(job)
    process = psutil.Process(pid)

    process.send_signal(signal.SIGSTOP)
    wait_until(lambda: {thread.state for thread in thread_states(pid)} == {"stopped"}, "it to stop")
    process.send_signal(signal.SIGCONT)

    for call in STOPPED_BY_A_SIGNAL:
        job.prints(f"disturbed: {call} ")


def test_no_call_notices_any_capture_that_is_made_unasked(lab, parking, faults):
    """A stall's samples and capture, gdb on the suspect, a child's stacks, a survived fault, and a peer's crash."""
    body = f"""
    park()
    if rank == 1 and os.fork() == 0:
        park(), wait_for("never")
    wait_for("parked")
    if rank == 1:
        library = ctypes.CDLL({faults!r})
        library.install(b"repairs", 11)
        library.survive(1)
        say("survived")
    dist.barrier()
    if rank == 1:
        open("go").read()  # the stall
    dist.barrier()
    wait_for("crash")
    if rank == 0:
        ctypes.string_at(8)  # the crash
    wait_for("never")
    """
    os.mkfifo(lab.folder / "go")  # A rank that polls counts as busy, and gets no gdb.
    job = lab.run(lab.ranks(2, PARK + body), "--timeout", "3")
    parked(job, 3)
    job.release("parked")
    job.prints("survived")
    assert culprits(job.verdict()).keys() == {1}
    job.until(lambda: len(job.evidence()) >= 2, "the supplement")
    (lab.folder / "go").write_text("")
    job.prints("the job has moved on")
    job.release("crash")
    job.prints("CRASH")

    assert culprits(job.verdict(len(job.incidents()))) == {0: lab.line("the crash")}
    assert tools_that_saw_the_threads(job) == {"snapshot+pystack", "gdb"}
    assert "disturbed" not in job.stdout


@pytest.mark.long
def test_no_call_notices_a_first_guess_and_no_debugger_runs_for_one(lab, parking):
    body = "    park(), wait_for('parked'), dist.barrier()\n    rank and wait_for('go')\n    dist.barrier()"
    job = lab.run(lab.ranks(2, PARK + body))
    parked(job, 2)
    job.release("parked")

    assert job.verdict()["state"] == "provisional"
    assert tools_that_saw_the_threads(job) == {"snapshot+pystack"}
    job.release()
    assert job.wait() == 0
    assert "disturbed" not in job.stdout
    assert "[gdb]" not in next(job.out.glob("*/pause-001/report.txt")).read_text()


@pytest.mark.long
def test_no_call_notices_collect_or_doctor(lab, parking):
    allow = "    ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_ulong(-1), 0, 0, 0)\n"
    job = lab.start(lab.ranks(1, PARK + allow + "    park(), wait_for('go')"))
    (pid,) = parked(job)

    assert lab.flightrec("collect", "--pid", pid).returncode == 0
    assert "Everything that was tried works" in lab.flightrec("doctor", "--pid", pid).stdout

    assert "snapshot+pystack" in tools_that_saw_the_threads(job)
    assert "disturbed" not in job.stdout


def test_a_thread_that_enters_a_call_just_as_it_is_paused_makes_that_call_again(lab, parking):
    job = lab.start(lab.ranks(1, PARK + "    park(), wait_for('go')"))
    (pid,) = parked(job)
    threads = [t.tid for t in thread_states(pid) if t.name in ("epoll_wait", "recv", "sigwaitinfo", "brief_polls")]
    assert len(threads) == 4

    for tid in threads * 20:
        assert pause.snapshot_in_a_pause(tid, lambda *_: b"") is not None

    job.release()
    assert job.wait() == 0
    assert "disturbed" not in job.stdout
