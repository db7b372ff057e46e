"""The crash handler against a stand-in agent: the process must die exactly as it would have without it."""

import os
import signal
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest
from harness import ROOT, wait_until

from flightrec.agent.faults.inbox import Inbox, listen
from flightrec.agent.faults.messages import SignalReport
from flightrec.hooks import names
from flightrec.runtime import Runtime

SIGNALS = [signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL]

# These are the other handlers that tests/support/faults.c can install.
HANDLERS_THAT_REACH_THE_DEFAULT = ["none", "reraises", "chains", "chains-with-one-argument"]
HANDLERS = [
    *HANDLERS_THAT_REACH_THE_DEFAULT,
    "ignores",
    "reraises-at-once",
    "one-shot",
    "exits",
    "aborts",
    "faults",
    "restores",
]


class Outcome(NamedTuple):
    status: int
    stdout: str
    stderr: str


class StandInAgent:
    """Starts processes that have the hooks, and receives their reports."""

    def __init__(self, library):
        self.library = library
        self.runtime = Runtime(Path(tempfile.mkdtemp(dir="/dev/shm")))
        self.listener = listen(self.runtime)
        self.reports = []  # The deliveries that have come from the crash handler.
        self.held = []  # The connections of senders that are kept waiting.
        self._inbox = Inbox(self.listener)
        self._processes = []

    def start(self, code, *, hooked=True, hold=60, env=(), flags=(), cwd=None):
        """Starts a Python that runs the code, in which `lib` is the compiled faults.c."""
        environment = dict(env)
        environment[names.HOLD_VARIABLE] = str(hold)
        if hooked:
            environment["PYTHONPATH"] = str(ROOT / "hooks/boot")
            environment[names.RUNTIME_VARIABLE] = str(self.runtime.path)
        prologue = f"import ctypes, os, sys; lib = ctypes.CDLL({self.library!r})\n"
        process = subprocess.Popen(
            [sys.executable, *flags, "-c", prologue + textwrap.dedent(code)],
            env=environment,
            cwd=cwd or self.runtime.path,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self._processes.append(process)
        return process

    def serve(self, *, release=True):
        """Receives what has been sent, and returns all the reports so far."""
        for delivery in self._inbox.receive():
            if isinstance(delivery.message, SignalReport):
                self.reports.append(delivery)
            if release:
                delivery.connection.close()
            else:
                self.held.append(delivery.connection)
        return self.reports

    def run(self, code, **options):
        """Runs the code to its end, and releases the process whenever it waits."""
        process = self.start(code, **options)

        def has_ended():
            self.serve()
            return process.poll() is not None

        wait_until(has_ended, "the end", 30)
        self.serve()
        stdout, stderr = process.communicate()
        return Outcome(process.returncode, stdout, stderr)

    def kinds(self):
        return [report.message.kind for report in self.reports]

    def close(self):
        for process in self._processes:
            process.kill()
            process.communicate()
        self.listener.close()
        for connection in self.held:
            connection.close()
        self.runtime.remove()


@pytest.fixture
def agent(faults):
    stand_in = StandInAgent(faults)
    yield stand_in
    stand_in.close()


def read_fault_from_core(core):
    """Returns gdb's lines for the innermost frame and for the faulting address."""
    commands = ["-ex", "backtrace 1", "-ex", "print $_siginfo._sifields._sigfault.si_addr"]
    gdb = ["gdb", "-nx", "-batch", *commands, os.path.realpath(sys.executable), core]
    result = subprocess.run(gdb, capture_output=True, text=True, check=True)
    *_, frame, address = result.stdout.splitlines()
    return frame, address


@pytest.mark.parametrize("how", ["fault", "raised"])
@pytest.mark.parametrize("order", ["before", "after"])
@pytest.mark.parametrize("handler", HANDLERS)
def test_every_signal_ends_as_it_would_have_whatever_other_handler_there_is(agent, handler, order, how):
    """`order` says whether the other handler is installed before or after flightrec's."""
    for number in SIGNALS:
        code = f"lib.{how}({number:d}); print('survived')"
        env = {}
        if order == "before":
            env = {"LD_PRELOAD": agent.library, "FIRST_HANDLER": handler, "FIRST_SIGNAL": f"{number:d}"}
        else:
            code = f"lib.install({handler.encode()}, {number:d})\n{code}"
        agent.reports.clear()

        bare = agent.run(code, env=env, hooked=False)
        hooked = agent.run(code, env=env)

        assert hooked == bare, number
        # An ignored signal is left as it is, since children inherit that.
        if handler == "ignores":
            continue
        first_report = agent.reports[0].message
        assert first_report.signal == number
        if "survived" in bare.stdout:
            assert "dying" not in agent.kinds()
        elif handler in HANDLERS_THAT_REACH_THE_DEFAULT:
            assert bare.status == -number
            assert agent.kinds().count("dying") == 1
        if number == signal.SIGSEGV and how == "fault":
            assert first_report.address == 0x20


@pytest.mark.parametrize("number", SIGNALS, ids=lambda number: number.name)
@pytest.mark.parametrize(
    ("flags", "code"),
    [(["-X", "faulthandler"], ""), ([], "import faulthandler; faulthandler.enable()")],
)
def test_faulthandler_still_prints_and_the_process_is_held(agent, number, flags, code):
    outcome = agent.run(f"fault = lib.fault\n{code}\nfault({number:d})", flags=flags)

    assert outcome.status == -number
    assert agent.kinds() == ["note", "dying"]
    assert outcome.stderr.count("Fatal Python error") == 1


def test_twenty_threads_at_once_give_one_report(agent):
    assert agent.run("lib.fault_on_threads(11, 20)").status == -signal.SIGSEGV

    (report,) = agent.reports
    assert report.message.thread != report.pid


def test_a_stack_overflow_on_the_main_thread_is_reported(agent):
    assert agent.run("lib.overflow(0)").status == -signal.SIGSEGV
    assert agent.kinds() == ["dying"]


def test_a_forked_child_reports_as_itself(agent):
    code = """
        child = os.fork()
        if child == 0:
            lib.fault(11)
        _, status = os.waitpid(child, 0)
        print(child, os.WTERMSIG(status))
    """
    outcome = agent.run(code)

    assert outcome.status == 0
    assert outcome.stdout == f"{agent.reports[0].pid} 11\n"


@pytest.mark.parametrize(("handler", "kinds"), [("repairs", ["glance", "survived"]), ("jumps", ["glance"])])
def test_faults_that_are_survived_are_no_crash_and_only_the_first_is_looked_at(agent, handler, kinds):
    assert agent.run(f"lib.install({handler.encode()}, 11); lib.survive(1000)").status == 0
    assert agent.kinds() == kinds


def test_with_the_agent_gone_there_is_no_hold(agent):
    agent.listener.close()
    process = agent.start("lib.fault(11)", hold=3600)

    assert process.wait(60) == -signal.SIGSEGV


def test_the_hold_ends_when_the_agent_dies_in_it(agent):
    process = agent.start("lib.fault(6)", hold=3600)
    wait_until(lambda: agent.serve(release=False), "the report")
    assert process.poll() is None
    agent.held[0].close()

    assert process.wait(60) == -signal.SIGABRT


@pytest.mark.parametrize("hold", [0, 0.3])
def test_an_agent_that_never_answers_holds_the_process_no_longer_than_it_may(agent, hold):
    process = agent.start("lib.fault(7)", hold=hold)

    assert process.wait(60) == -signal.SIGBUS
    assert agent.serve()


def test_other_threads_cannot_change_the_outcome_during_the_hold(agent):
    code = """
        import threading, time
        threading.Thread(target=lib.fault, args=(11,)).start()
        while not os.path.exists("go"):
            time.sleep(0.001)
        os._exit(0)
    """
    process = agent.start(code, hold=1)

    def every_signal_is_blocked():
        # That is so only inside the handler.
        return "SigBlk:\tffff" in Path(f"/proc/{process.pid}/status").read_text()

    wait_until(every_signal_is_blocked, "the main thread to be parked")
    (agent.runtime.path / "go").touch()
    assert process.wait(60) == -signal.SIGSEGV


def test_the_core_dump_is_of_the_fault_and_not_of_the_handler(agent, tmp_path):
    code = """
        import resource
        _, most = resource.getrlimit(resource.RLIMIT_CORE)
        resource.setrlimit(resource.RLIMIT_CORE, (most, most))
        lib.fault(11)
    """
    for hooked in (False, True):
        outcome = agent.run(code, hooked=hooked, cwd=tmp_path)
        assert outcome.status == -signal.SIGSEGV
        cores = list(tmp_path.glob("core*"))
        if not cores and not hooked:
            pytest.skip("this host does not write core files to the current folder")
        core = cores[0]
        frame, address = read_fault_from_core(core)
        core.unlink()

        assert " fault (number=11)" in frame
        assert address.endswith("0x20")


def test_the_hooks_leave_what_python_shows_of_itself_alone(agent):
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
    assert agent.run(code) == agent.run(code, hooked=False)
