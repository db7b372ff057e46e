"""The snapshot's own unwinder, against gdb's, and what it leaves of the process."""

import os
import re
import signal
import subprocess

import psutil
import pytest
from harness import python, wait_until

from flightrec.agent.processes.procfs import thread_states
from flightrec.agent.stacks import snapshot
from flightrec.agent.stacks.gdb import Gdb
from flightrec.agent.stacks.tool import Runner, ToolError
from flightrec.programs import snapshot_main
from flightrec.programs.unwind.threads import sight_all, snapshot_all
from flightrec.programs.unwind.unwinder import Memory

pytestmark = pytest.mark.skipif(not snapshot.is_possible(), reason="needs x86-64")

NATIVE = r"""
#include <alloca.h>
#include <csignal>
#include <cstdlib>
#include <thread>
#include <unistd.h>
#define APART __attribute__((noipa))
namespace own {
APART void rest() { write(1, "in\n", 3); for (;;) pause(); }
APART void handle(int) { rest(); }
APART void fault(volatile int *nowhere) { *nowhere = 1; }
APART void wild(void (*nowhere)()) { nowhere(); write(1, "", 0); }
APART void realigned(int size) { alignas(64) char a[64]; write(1, a, 0), write(1, alloca(size), 0), rest(); }
APART void litter(int n) { n ? litter(n - 1) : (void)0; write(1, "", 0); }
APART void over_litter(int size) { litter(40); write(1, alloca(size), 0); write(1, "in\n", 3); for (;;) pause(); }
APART int deep(int n) { volatile char room[9000]; room[0] = n; return (n ? deep(n - 1) : (rest(), 0)) + room[0]; }
APART void under_a_handler(bool by_a_call) {
    stack_t other = {malloc(1 << 16), 0, 1 << 16};
    sigaltstack(&other, nullptr);
    by_a_call ? wild(nullptr) : fault(nullptr);
}
}
extern "C" void start() {
    struct sigaction action = {};
    action.sa_handler = own::handle, action.sa_flags = SA_ONSTACK;
    sigaction(SIGSEGV, &action, nullptr);
    std::thread(own::realigned, 100).detach();
    std::thread(own::over_litter, 800).detach();
    std::thread(own::deep, 60).detach();
    std::thread(own::under_a_handler, false).detach();
    std::thread(own::under_a_handler, true).detach();
    own::rest();
}
"""
ALLOW = f"import ctypes; ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_ulong({os.getpid()}), 0, 0, 0)\nif 1:"


def own_functions(stacks):
    names = {t.tid: [f.function.partition("(")[0] for f in t.frames if f.native] for t in stacks.threads}
    return {tid: [name for name in found if name.startswith("own::")] for tid, found in names.items()}


def own_functions_by_an_attached_gdb(pid):
    """It knows every register, so it needs none of the snapshot's guesses."""
    command = ["gdb", "-nx", "-batch", "-iex", "set debuginfod enabled off", "-p", str(pid)]
    output = subprocess.run([*command, "-ex", "thread apply all bt"], capture_output=True, text=True, check=True).stdout
    found = {}
    for thread in output.split("\nThread ")[1:]:
        tid = int(re.search(r"LWP (\d+)", thread)[1])
        found[tid] = re.findall(r"^#\d+ +(?:0x\w+ in )?(own::\w+)", thread, re.MULTILINE)
    return found


OPTIMIZED = ["-O2", "-fno-optimize-sibling-calls"]


@pytest.mark.parametrize(
    "flags", [["-O0"], [*OPTIMIZED, "-fomit-frame-pointer"], [*OPTIMIZED, "-fno-omit-frame-pointer"]]
)
def test_it_finds_the_frames_that_gdb_finds(lab, flags):
    build = ["c++", *flags, "-w", "-shared", "-fPIC", "-pthread", "-o", "own.so", lab.write("own.cpp", NATIVE)]
    subprocess.run(build, cwd=lab.folder, check=True)
    job = lab.start(
        python(ALLOW + "\n    def outer(): ctypes.CDLL('%s').start()\n    outer()" % (lab.folder / "own.so"))
    )
    job.prints("in\n", times=6)
    pid, cancel_fd = job.process.pid, os.pipe()
    wait_until(lambda: {thread.syscall for thread in thread_states(pid)} == {"pause"}, "every thread to pause")
    ours, theirs = snapshot.take([pid])[pid], Runner(cancel_fd[0]).run(Gdb(), pid)
    os.close(cancel_fd[0]), os.close(cancel_fd[1])

    assert own_functions(ours) == own_functions(theirs) == own_functions_by_an_attached_gdb(pid)
    assert sorted(map(len, own_functions(ours).values())) == [1, 1, 2, 4, 4, 62]
    (main,) = [thread.frames for thread in ours.threads if thread.tid == pid]
    assert [f.function for f in main if not f.native or "own" in f.function] == ["own::rest()", "outer", "<module>"]


def test_no_signal_is_lost_or_doubled(lab):
    code = """
        import os, signal
        count, (ours, theirs) = 0, os.pipe2(os.O_NONBLOCK)
        signal.signal(signal.SIGRTMIN, lambda *_: None)
        signal.set_wakeup_fd(theirs)
        print("ready", flush=True)
        while not os.path.exists("go"):
            signal.raise_signal(signal.SIGRTMIN)
            assert len(os.read(ours, 9)) == 1
    """
    job = lab.start(python(ALLOW + code))
    job.prints("ready")
    pid = job.process.pid

    assert snapshot.take([pid] * 25)[pid].threads[0].frames
    job.release()
    assert job.wait() == 0, job.stderr


def test_a_stopped_process_stays_so_and_one_that_is_gone_costs_only_itself(lab):
    job, gone = (
        lab.start(python(ALLOW + "\n    print('ready', flush=True); import time; time.sleep(999)")),
        lab.start(["true"]),
    )
    job.prints("ready"), gone.wait()
    process = psutil.Process(job.process.pid)
    process.send_signal(signal.SIGSTOP)
    wait_until(lambda: process.status() == psutil.STATUS_STOPPED, "it to stop")

    found = snapshot.take([gone.process.pid, process.pid])

    assert isinstance(found[gone.process.pid], ToolError)
    assert "nanosleep" in found[process.pid].threads[0].frames[0].function
    wait_until(lambda: process.status() == psutil.STATUS_STOPPED, "it to be stopped still")


def test_a_file_that_is_mapped_above_a_stack_is_not_read_with_it(lab):
    code = """
        import mmap, tempfile, time
        libc, word, file = ctypes.CDLL(None), ctypes.c_ulong, tempfile.TemporaryFile(buffering=0)
        file.write(b"data set" * 65536)
        room, attributes = mmap.mmap(-1, 1 << 20, mmap.MAP_PRIVATE), ctypes.create_string_buffer(256)
        start, fixed = ctypes.addressof(ctypes.c_char.from_buffer(room)), mmap.MAP_SHARED | 0x10
        libc.mmap(word(start + (1 << 19)), word(1 << 19), mmap.PROT_READ, fixed, file.fileno(), word())
        libc.pthread_attr_init(attributes), libc.pthread_attr_setstack(attributes, word(start), word(1 << 19))
        assert room[-8:] == b"data set" and libc.pthread_create(ctypes.byref(word()), attributes, libc.pause, None) == 0
        print("ready", flush=True)
        time.sleep(999)
    """
    job = lab.start(python(ALLOW + code))
    job.prints("ready")
    pid = job.process.pid

    shots = snapshot_all(pid, sight_all(pid), Memory(pid, {}).read_stack).values()

    assert [bool(shot.stack) and b"data set" * 64 not in shot.stack for shot in shots] == [True, True]


def test_native_frames_are_not_put_under_python_frames_of_another_moment(lab, monkeypatch):
    code = """
        import select, sys, time
        def first(): print("ready", flush=True), select.select([sys.stdin], [], [])
        def second(): print("moved", flush=True), time.sleep(999)
        first(), second()
    """
    job = lab.start(python(ALLOW + code), stdin=subprocess.PIPE)
    job.prints("ready")

    def then_move(pid, read=snapshot_main._python_threads):
        threads = read(pid)
        job.process.stdin.close()
        job.prints("moved")
        wait_until(lambda: psutil.Process(pid).status() == psutil.STATUS_SLEEPING, "it to sleep again")
        return threads

    monkeypatch.setattr(snapshot_main, "_python_threads", then_move)
    (thread,) = snapshot_main._threads(job.process.pid, {})

    assert [frame["function"] for frame in snapshot_main._named(*thread)["frames"]] == ["second", "<module>"]


def test_a_process_in_a_deleted_library_is_unwound_and_named_from_its_memory(lab):
    source = lab.write("own.c", '#include <unistd.h>\nvoid rest() { write(1, "in", 2); pause(); }')
    subprocess.run(["cc", "-w", "-shared", "-fPIC", "-o", "own.so", source], cwd=lab.folder, check=True)
    job = lab.start(python(ALLOW + "\n    ctypes.CDLL('./own.so').rest()"))
    job.prints("in")
    (lab.folder / "own.so").unlink()
    wait_until(lambda: psutil.Process(job.process.pid).status() == psutil.STATUS_SLEEPING, "it to pause")

    (stacks,) = snapshot.take([job.process.pid]).values()

    functions = [frame.function for frame in stacks.threads[0].frames]
    assert functions[:2] == ["pause", "rest"]
    assert "<module>" in functions
    assert functions[-1] == "_start"
