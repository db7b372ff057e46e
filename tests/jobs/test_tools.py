"""py-spy, pystack and gdb on real processes, and what happens when one of them does not deliver."""

import os
import signal
import sys
from dataclasses import dataclass

import psutil
import pytest
from harness import python, wait_until

from flightrec.agent.capture import Capturer, Toolbox
from flightrec.agent.processes import memory, procfs
from flightrec.agent.stacks import snapshot
from flightrec.agent.stacks.gdb import Gdb
from flightrec.agent.stacks.pyspy import PySpy
from flightrec.agent.stacks.pystack import PyStack
from flightrec.agent.stacks.results import StackResults
from flightrec.agent.stacks.tool import Runner, ToolError
from flightrec.evidence.records import ProcessId
from flightrec.runtime import Pid

TARGET = """
    import ctypes, threading, time
    def helper():
        time.sleep(1000)
    def outer(secret):
        print("ready", flush=True)
        time.sleep(1000)
    libc = ctypes.CDLL(None)
    libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.pause, None)
    threading.Thread(target=helper).start()
    outer("hunter2")
"""


@dataclass
class Script:
    """A stand-in for a tracer."""

    code: str
    deadline_s: float = 60
    name = "stand-in"
    native = True
    pauses = True
    memory_bytes = 1

    def command(self, pid):
        return [sys.executable, "-c", self.code, str(pid)]

    def parse(self, output):
        return ()


# It sends the SIGSTOP that attaching does, and never collects it.
ATTACH_AND_HANG = "import ctypes, sys, time; ctypes.CDLL(None).ptrace(16, int(sys.argv[1]), 0, 0); time.sleep(1000)"


@pytest.fixture
def cancel_fd():
    ends = list(os.pipe())
    yield ends
    for end in ends:
        os.close(end)


@pytest.fixture
def runner(cancel_fd):
    return Runner(cancel_fd[0])


@pytest.fixture
def target(lab):
    allow_tracers = "import ctypes; ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_ulong(%d), 0, 0, 0)\nif 1:"
    job = lab.start(python(allow_tracers % os.getpid() + TARGET))
    job.prints("ready")
    return ProcessId(0, "here", job.process.pid, Pid.of(job.process.pid).started)


def status(target):
    return psutil.Process(target.pid).status()


def functions(stacks):
    return [{frame.function for frame in thread.frames} for thread in stacks.threads]


def test_py_spy_gives_every_python_thread(runner, target):
    threads = functions(runner.run(PySpy(), target.pid))

    assert sorted(("outer" in names, "helper" in names) for names in threads) == [(False, True), (True, False)]


def test_pystack_gives_every_thread_with_python_and_native_frames_merged(runner, target):
    stacks = runner.run(PyStack(), target.pid)
    (main,) = [thread.frames for thread in stacks.threads if thread.tid == target.pid]

    assert len(stacks.threads) == 3
    assert [frame.function for frame in main if not frame.native] == ["outer", "<module>"]
    assert main[0].native
    assert main[-1].native
    assert any("pause" in name for names in functions(stacks) for name in names)


def test_gdb_gives_every_thread_and_no_arguments(runner, target):
    stacks = runner.run(Gdb(), target.pid)

    assert {thread.tid for thread in stacks.threads} == {thread.id for thread in psutil.Process(target.pid).threads()}
    assert any("pause" in name for names in functions(stacks) for name in names)
    assert not any("=" in name for names in functions(stacks) for name in names)


@pytest.mark.parametrize("tool", [PySpy(), PyStack(), Gdb()], ids=lambda tool: tool.name)
def test_a_process_is_left_as_it_was_found(runner, target, tool):
    runner.run(tool, target.pid)
    wait_until(lambda: status(target) == psutil.STATUS_SLEEPING, "it to run on")
    os.kill(target.pid, signal.SIGSTOP)
    wait_until(lambda: status(target) == psutil.STATUS_STOPPED, "it to stop")

    assert StackResults(runner).gather(tool, [target]) == []
    wait_until(lambda: status(target) == psutil.STATUS_STOPPED, "it to be stopped still")


def test_a_tracer_that_hangs_is_ended_and_the_process_runs_on(runner, target):
    with pytest.raises(ToolError, match="ended after pausing"):
        runner.run(Script(ATTACH_AND_HANG), target.pid)

    wait_until(lambda: status(target) == psutil.STATUS_SLEEPING, "it to run on")


def test_the_process_runs_on_if_the_agent_is_killed_in_the_middle(lab, target):
    code = f"""
        import os, sys
        sys.path.insert(0, {os.path.dirname(__file__)!r})
        from test_tools import ATTACH_AND_HANG, Runner, Script
        Runner(os.pipe()[0]).run(Script(ATTACH_AND_HANG), {target.pid})
    """
    agent = lab.start(python(code))
    agent.until(lambda: status(target) == psutil.STATUS_TRACING_STOP, "the tracer")
    agent.process.kill()
    agent.wait()

    wait_until(lambda: not agent.processes(), "the tracer to go")
    wait_until(lambda: status(target) == psutil.STATUS_SLEEPING, "it to run on")


@pytest.mark.parametrize(
    ("broken", "note"),
    [
        (Script("raise SystemExit('no luck')"), "stand-in: no luck"),
        (Script("import time; time.sleep(1000)", deadline_s=0.5), "stand-in: no answer in 0.5 s"),
    ],
)
def test_the_snapshot_steps_in_for_a_tracer_that_fails(runner, target, broken, note):
    found = Capturer(None, None, runner, Toolbox(PySpy(), broken, Gdb())).dying(target)

    assert found.notes == (note,)
    assert [stacks.tool for stacks in found.stacks] == ["py-spy", "snapshot+pystack"]


def test_gdb_steps_in_for_a_snapshot_that_fails(runner, target, monkeypatch):
    monkeypatch.setattr(snapshot, "take", lambda pids: dict.fromkeys(pids, ToolError("no luck")))

    found = Capturer(None, None, runner, Toolbox.standard()).dying(target, may_survive=True)

    assert found.notes == ("snapshot+pystack: no luck",)
    assert [stacks.tool for stacks in found.stacks] == ["py-spy", "gdb"]


def test_a_missing_tool_leaves_a_note_and_the_others_carry_on(runner, target, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    findings = StackResults(runner)

    assert findings.gather(Gdb(), [target]) == [target]
    assert findings.gather(PySpy(), [target]) == []
    assert findings.of(target).notes == ("gdb: not on PATH",)


def test_no_tracer_runs_when_memory_is_short(runner, target, monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda: 100 << 20)
    findings = StackResults(runner)
    for tool in (PySpy(), PyStack()):
        findings.gather(tool, [target])

    assert [stacks.tool for stacks in findings.of(target).stacks] == ["py-spy"]
    assert findings.of(target).notes == ("pystack: skipped: too little memory is free",)


@pytest.mark.parametrize(
    ("line", "folder", "files"),
    [
        ("0::/job/step", "job", {"memory.max": "1000", "memory.current": "900", "memory.stat": "inactive_file 50"}),
        (
            "4:memory:/seen/from/outside",
            "memory",
            {"memory.limit_in_bytes": "1000", "memory.usage_in_bytes": "900", "memory.stat": "total_inactive_file 50"},
        ),
    ],
)
def test_free_memory_is_bounded_by_any_cgroup_above(lab, line, folder, files):
    for name, content in files.items():
        lab.write(f"{folder}/{name}", content)

    assert memory.free_bytes(lab.write("cgroup", line), lab.folder) == 150


@pytest.mark.parametrize("timeout", [None, 1000])
def test_the_socket_that_a_thread_is_blocked_on_is_named(lab, timeout):
    code = f"""
        import socket
        server = socket.create_server(("127.0.0.1", 0))
        client = socket.create_connection(server.getsockname(), {timeout})
        print("port", server.getsockname()[1], flush=True)
        client.recv(1)
    """
    job = lab.start(python(code))
    job.prints("\n")
    peer = f"127.0.0.1:{job.stdout.split()[1]}"

    job.until(lambda: [thread.peer for thread in procfs.thread_states(job.process.pid)] == [peer], peer)
