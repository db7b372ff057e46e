"""The crash handler against a stand-in agent: the process must die exactly as it would have without it."""

import os
import signal
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest
from harness import ROOT, wait_until

from flightrec.agent.faults.inbox import Inbox, listen
from flightrec.agent.faults.messages import SignalReport
from flightrec.hooks._names import HOLD_VARIABLE, RUNTIME_VARIABLE
from flightrec.runtime import Runtime

SIGNALS = [signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL]
HANDLERS = ["none", "ignores", "reraises", "reraises-at-once", "one-shot", "exits", "aborts", "faults", "restores"]
HANDLERS += ["chains", "chains-with-one-argument"]


class Bench:
    def __init__(self, library):
        self.library = library
        self.runtime = Runtime(Path(tempfile.mkdtemp(dir="/dev/shm")))
        self.listener = listen(self.runtime)
        self.inbox = Inbox(self.listener)
        self.reports, self.held, self.processes = [], [], []

    def start(self, code, *, hooked=True, hold=60, env=(), flags=(), cwd=None):
        hooks = {"PYTHONPATH": str(ROOT / "hooks/boot"), RUNTIME_VARIABLE: str(self.runtime.path)}
        environment = {**dict(env), **(hooks if hooked else {}), HOLD_VARIABLE: str(hold)}
        code = f"import ctypes, os, sys; lib = ctypes.CDLL({self.library!r})\n{textwrap.dedent(code)}"
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [sys.executable, *flags, "-c", code]
        self.processes.append(subprocess.Popen(command, env=environment, cwd=cwd or self.runtime.path, **streams))
        return self.processes[-1]

    def serve(self, *, release=True):
        for letter in self.inbox.letters():
            if isinstance(letter.message, SignalReport):
                self.reports.append((letter.pid, letter.message))
            letter.connection.close() if release else self.held.append(letter.connection)
        return self.reports

    def run(self, code, **options):
        process = self.start(code, **options)
        wait_until(lambda: (self.serve(), process.poll())[1] is not None, "the end", 30)
        self.serve()
        return process.returncode, *process.communicate()

    def kinds(self):
        return [report.kind for _, report in self.reports]

    def close(self):
        for process in self.processes:
            process.kill()
            process.communicate()
        for link in (self.listener, *self.held):
            link.close()
        self.runtime.remove()


@pytest.fixture
def bench(faults):
    bench = Bench(faults)
    yield bench
    bench.close()


@pytest.mark.parametrize("how", ["fault", "raised"])
@pytest.mark.parametrize("order", ["before", "after"])
@pytest.mark.parametrize("handler", HANDLERS)
def test_every_signal_ends_as_it_would_have_whatever_other_handler_there_is(bench, handler, order, how):
    for number in SIGNALS:
        first = {"LD_PRELOAD": bench.library, "FIRST_HANDLER": handler, "FIRST_SIGNAL": str(int(number))}
        install = f"lib.install({handler.encode()}, {number:d})" if order == "after" else ""
        code, env = f"{install}\nlib.{how}({number:d}); print('survived')", first if order == "before" else {}
        bench.reports.clear()
        bare = bench.run(code, env=env, hooked=False)

        assert bench.run(code, env=env) == bare, number
        if handler == "ignores":  # Left as it is, since children inherit it.
            continue
        assert bench.reports[0][1].signal == number
        if "survived" in bare[1]:
            assert "dying" not in bench.kinds()
        elif handler in ("none", "reraises", "chains", "chains-with-one-argument"):
            assert (bare[0], bench.kinds().count("dying")) == (-number, 1)
        if (number, how) == (signal.SIGSEGV, "fault"):
            assert bench.reports[0][1].address == 0x20


@pytest.mark.parametrize("number", SIGNALS, ids=lambda number: number.name)
@pytest.mark.parametrize(
    ("flags", "code"), [(["-X", "faulthandler"], ""), ([], "import faulthandler as f; f.enable()")]
)
def test_faulthandler_still_prints_and_the_process_is_held(bench, number, flags, code):
    status, _, errors = bench.run(f"fault = lib.fault\n{code}\nfault({number:d})", flags=flags)

    assert (status, bench.kinds()) == (-number, ["note", "dying"])
    assert errors.count("Fatal Python error") == 1


def test_twenty_threads_at_once_give_one_report(bench):
    assert bench.run("lib.fault_on_threads(11, 20)")[0] == -signal.SIGSEGV

    ((pid, report),) = bench.reports
    assert report.thread != pid


def test_a_stack_overflow_on_the_main_thread_is_reported(bench):
    assert (bench.run("lib.overflow(0)")[0], bench.kinds()) == (-signal.SIGSEGV, ["dying"])


def test_a_forked_child_reports_as_itself(bench):
    code = """
        child = os.fork() or lib.fault(11)
        print(child, os.WTERMSIG(os.waitpid(child, 0)[1]))
    """
    status, output, _ = bench.run(code)

    assert (status, output) == (0, f"{bench.reports[0][0]} 11\n")


@pytest.mark.parametrize(("handler", "kinds"), [("repairs", ["glance", "survived"]), ("jumps", ["glance"])])
def test_faults_that_are_survived_are_no_crash_and_only_the_first_is_looked_at(bench, handler, kinds):
    assert bench.run(f"lib.install({handler.encode()}, 11); lib.survive(1000)")[0] == 0
    assert bench.kinds() == kinds


def test_with_the_agent_gone_there_is_no_hold(bench):
    bench.listener.close()

    assert bench.start("lib.fault(11)", hold=3600).wait(60) == -signal.SIGSEGV


def test_the_hold_ends_when_the_agent_dies_in_it(bench):
    process = bench.start("lib.fault(6)", hold=3600)
    wait_until(lambda: bench.serve(release=False), "the report")
    assert process.poll() is None
    bench.held[0].close()

    assert process.wait(60) == -signal.SIGABRT


@pytest.mark.parametrize("hold", [0, 0.3])
def test_an_agent_that_never_answers_holds_the_process_no_longer_than_it_may(bench, hold):
    assert bench.start("lib.fault(7)", hold=hold).wait(60) == -signal.SIGBUS
    assert bench.serve()


def test_other_threads_cannot_change_the_outcome_during_the_hold(bench):
    code = """
        import threading, time
        threading.Thread(target=lib.fault, args=(11,)).start()
        while not os.path.exists("go"):
            time.sleep(0.001)
        os._exit(0)
    """
    process = bench.start(code, hold=1)

    def every_signal_is_blocked():  # As it is only inside the handler.
        return "SigBlk:\tffff" in Path(f"/proc/{process.pid}/status").read_text()

    wait_until(every_signal_is_blocked, "the main thread to be parked")
    (bench.runtime.path / "go").touch()
    assert process.wait(60) == -signal.SIGSEGV


def test_the_core_dump_is_of_the_fault_and_not_of_the_handler(bench, tmp_path):
    code = "import resource as r; r.setrlimit(r.RLIMIT_CORE, (r.getrlimit(r.RLIMIT_CORE)[1],) * 2); lib.fault(11)"
    seen = []
    for hooked in (False, True):
        assert bench.run(code, hooked=hooked, cwd=tmp_path)[0] == -signal.SIGSEGV
        cores = list(tmp_path.glob("core*"))
        if not cores and not hooked:
            pytest.skip("this host does not write core files to the current folder")
        commands = ["-ex", "backtrace 1", "-ex", "print $_siginfo._sifields._sigfault.si_addr"]
        gdb = ["gdb", "-nx", "-batch", *commands, os.path.realpath(sys.executable), cores[0]]
        seen.append(subprocess.run(gdb, capture_output=True, text=True, check=True).stdout.splitlines()[-2:])
        cores[0].unlink()

    for frame, address in seen:
        assert " fault (number=11)" in frame
        assert address.endswith("0x20")


def test_the_hooks_leave_what_python_shows_of_itself_alone(bench):
    code = """
        import pickle, signal, threading
        class Holder:
            kill = os.kill
        Holder().kill(os.getpid(), 0)
        pickle.loads(pickle.dumps(os.waitpid))
        print(sys.excepthook is sys.__excepthook__, signal.getsignal(11), threading.active_count())
        print(os.listdir("/proc/self/fd"), len(os.listdir("/proc/self/task")))
        raise KeyError("k")
    """
    assert bench.run(code) == bench.run(code, hooked=False)
