"""py-spy, pystack and gdb on real processes, and what happens when one of them does not deliver."""

import os
import signal
import sys
from dataclasses import dataclass, replace

import psutil
import pytest
from harness import SUPPORT, python, wait_until

from flightrec.agent.capture import Capturer
from flightrec.agent.processes import memory, procfs
from flightrec.agent.stacks import snapshot
from flightrec.agent.stacks.command_tool import CommandTool
from flightrec.agent.stacks.gdb import Gdb
from flightrec.agent.stacks.pyspy import PySpy
from flightrec.agent.stacks.pystack import PyStack
from flightrec.agent.stacks.results import StackResults
from flightrec.agent.stacks.tool import ToolContext, ToolError, ToolRunner
from flightrec.agent.stacks.toolbox import Toolbox
from flightrec.evidence.records import ProcessId
from flightrec.runtime import Pid

TARGET = f"""
    import ctypes, threading, time
    libc = ctypes.CDLL(None)
    PR_SET_PTRACER = 0x59616D61
    libc.prctl(PR_SET_PTRACER, ctypes.c_ulong({os.getpid()}), 0, 0, 0)
    def helper():
        time.sleep(1000)
    def outer(secret):
        print("ready", flush=True)
        time.sleep(1000)
    libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.pause, None)
    threading.Thread(target=helper).start()
    outer("hunter2")
"""


@dataclass
class Script(CommandTool):
    """A stand-in for a tracer."""

    code: str
    deadline_s: float = 60
    name = "stand-in"
    is_native = True
    pauses = True
    memory_bytes = 1

    def command(self, pid):
        return [sys.executable, "-c", self.code, str(pid)]

    def parse(self, output):
        return ()


# It sends the SIGSTOP that attaching does, and never collects it.
ATTACH_AND_HANG = """
import ctypes, sys, time
PTRACE_ATTACH = 16
ctypes.CDLL(None).ptrace(PTRACE_ATTACH, int(sys.argv[1]), 0, 0)
time.sleep(1000)
"""


@pytest.fixture
def runner():
    cancel_fd, other_end = os.pipe()
    yield ToolRunner(cancel_fd)
    os.close(cancel_fd)
    os.close(other_end)


@pytest.fixture
def results(runner):
    return StackResults(ToolContext(runner))


@pytest.fixture
def target(lab):
    job = lab.start(python(TARGET))
    job.prints("ready")
    pid = job.process.pid
    return ProcessId(attempt=0, host="here", pid=pid, started=Pid.of(pid).started)


def status(target):
    return psutil.Process(target.pid).status()


def functions_of(thread):
    return {frame.function for frame in thread.frames}


def all_functions(stacks):
    names = set()
    for thread in stacks.threads:
        names |= functions_of(thread)
    return names


def tools_of(found):
    return [stacks.tool for stacks in found.stacks]


def capturer_with(runner, tools):
    return Capturer(runtime=None, processes=None, runner=runner, tools=tools)


def test_py_spy_gives_every_python_thread(runner, target):
    stacks = PySpy().run(runner, target.pid)

    own_functions = [sorted(functions_of(thread) & {"outer", "helper"}) for thread in stacks.threads]
    assert sorted(own_functions) == [["helper"], ["outer"]]


def test_pystack_gives_every_thread_with_python_and_native_frames_merged(runner, target):
    stacks = PyStack().run(runner, target.pid)

    (main,) = [thread.frames for thread in stacks.threads if thread.tid == target.pid]
    assert len(stacks.threads) == 3
    assert [frame.function for frame in main if not frame.native] == ["outer", "<module>"]
    assert main[0].native
    assert main[-1].native
    assert any("pause" in name for name in all_functions(stacks))


def test_gdb_gives_every_thread_and_no_arguments(runner, target):
    stacks = Gdb().run(runner, target.pid)

    tids = {thread.id for thread in psutil.Process(target.pid).threads()}
    assert {thread.tid for thread in stacks.threads} == tids
    assert any("pause" in name for name in all_functions(stacks))
    assert not any("=" in name for name in all_functions(stacks))


@pytest.mark.parametrize("tool", [PySpy(), PyStack(), Gdb()], ids=lambda tool: tool.name)
def test_a_process_is_left_as_it_was_found(runner, results, target, tool):
    tool.run(runner, target.pid)
    wait_until(lambda: status(target) == psutil.STATUS_SLEEPING, "it to run on")
    os.kill(target.pid, signal.SIGSTOP)
    wait_until(lambda: status(target) == psutil.STATUS_STOPPED, "it to stop")

    assert results.run_tool(tool, [target]) == []
    wait_until(lambda: status(target) == psutil.STATUS_STOPPED, "it to be stopped still")


def test_a_tracer_that_hangs_is_ended_and_the_process_runs_on(runner, target):
    with pytest.raises(ToolError, match="ended after pausing"):
        Script(ATTACH_AND_HANG).run(runner, target.pid)

    wait_until(lambda: status(target) == psutil.STATUS_SLEEPING, "it to run on")


def test_the_process_runs_on_if_the_agent_is_killed_in_the_middle(lab, target):
    code = f"""
        import os, sys
        sys.path += [{os.path.dirname(__file__)!r}, {str(SUPPORT)!r}]
        from test_stack_tools import ATTACH_AND_HANG, Script, ToolRunner
        cancel_fd, other_end = os.pipe()
        Script(ATTACH_AND_HANG).run(ToolRunner(cancel_fd), {target.pid})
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
    standard = Toolbox.standard()
    chain = [broken if isinstance(tool, PyStack) else tool for tool in standard.native_before_death]
    tools = replace(standard, native_before_death=tuple(chain))

    found = capturer_with(runner, tools).stacks_of_dying(target)

    assert found.notes == (note,)
    assert tools_of(found) == ["py-spy", "snapshot+pystack"]


def test_gdb_steps_in_for_a_snapshot_that_fails(runner, target, monkeypatch):
    monkeypatch.setattr(snapshot, "take_snapshots", lambda pids: dict.fromkeys(pids, ToolError("no luck")))

    found = capturer_with(runner, Toolbox.standard()).stacks_of_dying(target, may_survive=True)

    assert found.notes == ("snapshot+pystack: no luck",)
    assert tools_of(found) == ["py-spy", "gdb"]


def test_a_missing_tool_leaves_a_note_and_the_others_carry_on(results, target, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")

    assert results.run_tool(Gdb(), [target]) == [target]
    assert results.run_tool(PySpy(), [target]) == []
    assert results.of(target).notes == ("gdb: not on PATH",)


def test_no_tracer_runs_when_memory_is_short(results, target, monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda: 100 << 20)

    for tool in (PySpy(), PyStack()):
        results.run_tool(tool, [target])

    assert tools_of(results.of(target)) == ["py-spy"]
    assert results.of(target).notes == ("pystack: skipped: too little memory is free",)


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
    _, port = job.stdout.split()
    peer = f"127.0.0.1:{port}"

    def peers():
        return [thread.peer for thread in procfs.thread_states(job.process.pid)]

    job.until(lambda: peers() == [peer], peer)
