"""The tests that test_yama.py runs inside its virtual machine. No job here imports torch, which is too slow there."""

import os
import subprocess
import sys

import pytest
from harness import Lab, culprits
from test_mpirun import MPIRUN, UCX

HEALTHY = """
    import os, time
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    peer = 1 - world.rank
    os.write(1, b"rank %d is pid %d\\n" % (world.rank, os.getpid()))

    def exchange():
        received = bytearray(2**20)
        world.Sendrecv(bytes([world.rank]) * 2**20, dest=peer, recvbuf=received, source=peer)
        assert received == bytes([peer]) * 2**20
        time.sleep(0.1)

    while not world.bcast(os.path.exists("go")):
        exchange()
    for _ in range(20):
        exchange()
    print("all arrived", flush=True)
"""

FAULTY = """
    import ctypes, os, time
    from mpi4py import MPI

    os.write(1, b"rank %d is pid %d\\n" % (MPI.COMM_WORLD.rank, os.getpid()))
    MPI.COMM_WORLD.Barrier()
    if MPI.COMM_WORLD.rank == 1:
        print("fault fired", flush=True)
        {fault}  # the fault
    MPI.COMM_WORLD.Barrier()  # the others
"""

LONE = """
    import os, time

    if os.fork() == 0:
        print("fault fired in", os.getpid(), flush=True)
        time.sleep(600)  # the child
    os.wait()  # the parent
"""

OPENS_ITSELF = """
    import ctypes, os, signal, sys

    PR_SET_PTRACER = 0x59616D61
    ANY = ctypes.c_ulong(-1)

    def pause_at(stage):
        print(stage, flush=True)
        sys.stdin.readline()

    if sys.argv[1] == "again":
        pause_at("executed")
        sys.exit()

    print("rank 0 is pid", os.getpid())
    pause_at("started")

    assert ctypes.CDLL(None).prctl(PR_SET_PTRACER, ANY, 0, 0, 0) == 0
    pause_at("opened")

    faults = ctypes.CDLL(sys.argv[1])
    faults.install(b"repairs", signal.SIGSEGV)
    faults.survive(1)
    pause_at("survived")

    os.execv(sys.executable, [sys.executable, __file__, "again"])
"""


@pytest.fixture
def lab(tmp_path):
    """The same as in tests/conftest.py, which is left out because its imports are slow here."""
    lab = Lab(tmp_path)
    yield lab
    for job in lab.jobs:
        job.end()


@pytest.fixture
def faults():
    """The path of tests/support/faults.c, which the host has compiled."""
    return os.environ["FAULTS_LIBRARY"]


def mpi_job(lab, ranks, code):
    # A rank that yields while it waits makes the guest switch tasks all the time, which qemu is slow to emulate.
    no_yield = ["--mca", "mpi_yield_when_idle", "0"]
    # It spins instead, and `nice` keeps it from taking the guest's only CPU while flightrec captures.
    rank = ["nice", "-n", "19", sys.executable, lab.write("train.py", code)]
    return [*MPIRUN, *UCX, *no_yield, "-n", str(ranks), *rank]


def sibling_can_read(pid):
    """Opening a process's memory takes the same permission as ptrace and process_vm_readv."""
    result = subprocess.run(["head", "--bytes=0", f"/proc/{pid}/mem"], capture_output=True, text=True, check=False)
    assert result.returncode == 0 or "Permission denied" in result.stderr, result.stderr
    return result.returncode == 0


def frames_of(job, pid):
    """Every frame that any tool found in that process."""
    looks = []
    for part in job.evidence():
        for process in part.get("processes", ()):
            if process["id"]["pid"] == pid:
                looks += process.get("stacks", ())
    frames = []
    for look in looks:
        for thread in look["threads"]:
            frames += thread.get("frames", ())
    return frames


def script_lines(frames):
    return {frame["line"] for frame in frames if frame.get("file", "").endswith("train.py")}


def native_functions(frames):
    return {frame["function"] for frame in frames if frame.get("native")}


def test_yama_lets_a_parent_read_a_process_but_not_a_sibling(lab):
    pid = lab.start(["sleep", "600"]).process.pid

    assert os.geteuid() != 0
    with open(f"/proc/{pid}/mem", "rb"):
        pass
    assert not sibling_can_read(pid)


def test_a_healthy_mpi_job_with_large_sends_is_unharmed(lab):
    # Unless it is told which MPI it has, mpi4py finds out through ctypes, and flightrec sees a rank before MPI_Init.
    # The dangerous order is the other one, in which flightrec comes after MPI_Init has given its permission.
    job = lab.run(mpi_job(lab, 2, HEALTHY), env={"MPI4PY_MPIABI": "openmpi"})
    job.prints("recording 2 of 2 ranks")
    readable = [sibling_can_read(job.pid_of_rank(rank)) for rank in (0, 1)]
    job.release()  # The last sends come when flightrec is certain to be at work.

    # UCX copies a large message straight from its peer's memory. If it may not, it says so, and the job may hang.
    def was_refused():
        return "process_vm_readv" in job.stdout + job.stderr

    job.until(lambda: was_refused() or job.process.poll() is not None, "the end")
    assert not was_refused(), job.stdout + job.stderr
    assert job.wait() == 0, job.stderr
    assert job.stdout.count("all arrived") == 2
    assert job.incidents() == []
    assert readable == [True, True], "MPI_Init lets any process read a rank, and that was taken away."


def test_an_mpi_hang_names_the_rank_and_the_line(lab):
    job = lab.run(mpi_job(lab, 3, FAULTY.format(fault="time.sleep(600)")), "--timeout", "1")
    job.prints("fault fired")
    verdict = job.verdict()

    assert culprits(verdict) == {1: lab.line("the fault")}, job.stderr
    assert [waiting["ranks"] for waiting in verdict["waiting"]] == [[0, 2]]


def test_an_mpi_crash_names_the_rank_the_line_and_the_native_frames(lab, faults):
    command = mpi_job(lab, 2, FAULTY.format(fault=f"ctypes.CDLL({faults!r}).fault(11)"))
    bare = lab.start(command)
    assert bare.wait() == 139, bare.stderr
    job = lab.run(command)

    assert job.wait() == 139, job.stderr
    assert "fault fired" in job.stdout
    verdict = job.verdict()
    assert culprits(verdict) == {1: lab.line("the fault")}, job.stderr
    assert "SIGSEGV in fault (libfaults.so)" in verdict["summary"]
    assert {"fault", "ffi_call"} <= native_functions(frames_of(job, job.pid_of_rank(1)))
    waiter = frames_of(job, job.pid_of_rank(0))
    assert lab.line("the others") in script_lines(waiter)
    assert native_functions(waiter)


def test_a_script_without_torch_or_mpi_and_its_forked_child_have_stacks(lab):
    job = lab.run([sys.executable, lab.write("train.py", LONE)], "--timeout", "1")
    job.prints("fault fired")
    verdict = job.verdict()
    job.until(lambda: len(job.evidence()) > 1, "the child's native stacks, which come after the verdict")

    assert verdict["kind"] == "hang"
    child = int(job.stdout.split()[-1])
    (parent,) = [culprit["pid"] for culprit in verdict["culprits"]]
    for pid, marker in ((parent, "the parent"), (child, "the child")):
        frames = frames_of(job, pid)
        assert lab.line(marker) in script_lines(frames), job.evidence()
        assert native_functions(frames), job.evidence()


def test_a_job_that_lets_anyone_read_it_stays_readable(lab, faults):
    job = lab.run([sys.executable, lab.write("train.py", OPENS_ITSELF), faults], stdin=subprocess.PIPE)

    def go_on_until(stage):
        job.process.stdin.write(b"\n")
        job.process.stdin.flush()
        job.prints(stage)

    job.prints("started")
    pid = job.pid_of_rank(0)
    assert not sibling_can_read(pid)

    go_on_until("opened")
    assert sibling_can_read(pid)

    lab.collect()
    assert len(job.incidents()) == 1
    assert sibling_can_read(pid)

    go_on_until("survived")
    assert sibling_can_read(pid)

    go_on_until("executed")
    assert sibling_can_read(pid)

    job.process.stdin.close()
    assert job.wait() == 0, job.stderr
