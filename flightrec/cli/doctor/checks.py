"""Each capability, tried for real on a small job."""

import contextlib
import importlib.util
import os
import secrets
import select
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from flightrec import agent, wrapper
from flightrec.agent import Inbox, Runner, SignalReport, Tool, Toolbox, ToolError, is_python
from flightrec.cli.doctor.obstacles import remedy
from flightrec.cli.doctor.tap_build import Unfit
from flightrec.cli.doctor.tap_trial import Trial
from flightrec.runtime import NEUTRAL_FOLDER, Job, Runtime
from flightrec.transport import Client, Collect, Server, keys_of, tcp_address
from flightrec.wrapper import recorded_environment, why_unwritable

_STARTING_S = 120.0
_ANSWER_S = 5.0
_COMPILE = "Install a C compiler and Python's headers, then flightrec again."
_COMPILE_THE_TAP = (
    "For the faster tap, install a C++20 compiler and Python's headers. Jobs are recorded without it too."
)
_PATIENT = """
import resource, sys
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
if hooks := sys.modules.get("_flightrec_hooks"):
    from _flightrec_hooks import _signals
    _signals.serve_stacks()
print(flush=True)
sys.stdin.read()
"""


@dataclass(frozen=True)
class Result:
    what: str
    works: bool | None  # None: not tried.
    detail: str = ""
    remedy: str = ""
    essential: bool = False


def examine_host(out: Path, python: str | None) -> Iterator[Result]:
    problem = why_unwritable(out.absolute())
    yield Result("Saving incidents", problem is None, problem or str(out), "Choose another folder with --out.")
    try:
        runtime, job, listener = wrapper.enter(Job(f"doctor-{secrets.token_hex(4)}", b"/", None, "report", 5.0), "")
    except OSError as error:
        yield Result("Recording", False, str(error), "Make room in /dev/shm or /tmp.", essential=True)
        return
    try:
        assert listener is not None
        runtime.register("agent", os.getpid())
        yield from _with_hooks(runtime, recorded_environment(runtime, job), listener)
    finally:
        runtime.remove()
    with _patient(None) as outsider:
        yield _trace("collect --pid", Toolbox.standard().sampler, outsider.pid)
    yield _link()
    yield from _taps(python)


def examine_process(pid: int, *, is_ours: bool = False) -> Iterator[Result]:
    tools = Toolbox.standard()
    yield _trace("Python stacks (py-spy)", tools.sampler, pid)
    # pystack stops every thread, so it is tried only on a process of our own.
    if is_ours:
        yield _trace("Native stacks (pystack)", tools.tracer, pid)
    yield _try_snapshot(pid)
    if agent.knows_this_processor():
        yield _trace("Native stacks (gdb)", tools.debugger, pid)


def _with_hooks(runtime: Runtime, environment: dict[bytes, bytes], listener: socket.socket) -> Iterator[Result]:
    with _patient(environment) as patient:
        hint = "Start Python without -I, -E or -S, and see that it may read flightrec's files."
        yield Result("Recording", runtime.marked("reached"), f"rings go to {runtime.path.parent}", hint, essential=True)
        yield from examine_process(patient.pid, is_ours=True)
        own = agent.can_answer(patient.pid) and bool(agent.ask(runtime, [patient.pid]))
        yield Result("Python stacks without ptrace", own, remedy=_COMPILE)
        patient.send_signal(signal.SIGSEGV)
        inbox = Inbox(listener)
        held = _soon(lambda: any(isinstance(letter.message, SignalReport) for letter in inbox.letters()))
        yield Result("Holding a crash", held, remedy=_COMPILE)


def _taps(python: str | None) -> Iterator[Result]:
    what, faster = "Recording collectives", "The native tap"
    own = importlib.util.find_spec("torch") is not None
    trial = Trial(python or (sys.executable if own else shutil.which("python3") or sys.executable))
    try:
        if not trial.has_torch():
            yield Result(what, None, f"{trial.python} has no torch: give the job's with --python")
            return
        trial.run_the_python_kernel()
    except Unfit as error:
        yield Result(what, False, str(error), "Check that torch.distributed works here by itself.")
        return
    yield Result(what, True)
    try:
        yield Result(faster, True, trial.provide_the_native_kernel())
    except Unfit as error:
        yield Result(faster, False, str(error), _COMPILE_THE_TAP)


def _trace(what: str, tool: Tool, pid: int) -> Result:
    cancel_fd, end = os.pipe()
    try:
        Runner(cancel_fd).run(tool, pid)
    except ToolError as error:
        if str(error).startswith("not "):
            return Result(what, False, str(error), f"Install {tool.name}.")
        return _failure(what, error, pid)
    finally:
        os.close(cancel_fd)
        os.close(end)
    return Result(what, True)


def _try_snapshot(pid: int) -> Result:
    what = "Native stacks (snapshot)"
    if not agent.is_possible():
        return Result(what, None, "it needs x86-64")
    found = agent.take([pid])[pid]
    return _failure(what, found, pid) if isinstance(found, ToolError) else Result(what, True)


def _failure(what: str, error: ToolError, pid: int) -> Result:
    if error.forbidden or "already tracing" in str(error):
        return Result(what, False, "refused", remedy(pid))
    if not is_python(pid):
        return Result(what, False, "not a Python process", "Give the pid of a rank, or of a Python launcher.")
    return Result(what, False, str(error))


def _link() -> Result:
    what, keys = "Encrypted links between nodes", keys_of(secrets.token_hex())
    with contextlib.closing(Server(None)) as server:
        try:
            server.listen("127.0.0.1", 0, keys)
        except OSError as error:
            return Result(what, False, error.strerror or "", "Allow TCP, and bring the loopback interface up.")
        with contextlib.closing(Client(tcp_address("127.0.0.1", server.port), keys)) as client:
            client.send(Collect())
            return Result(what, _soon(lambda: bool(list(server.received()))), remedy="Install pyzmq from its wheel.")


@contextlib.contextmanager
def _patient(environment: dict[bytes, bytes] | None) -> Iterator["subprocess.Popen[bytes]"]:
    streams = subprocess.PIPE, subprocess.PIPE, subprocess.DEVNULL
    with subprocess.Popen(
        [sys.executable, "-c", _PATIENT], -1, None, *streams, env=environment, cwd=NEUTRAL_FOLDER
    ) as process:
        try:
            assert process.stdout is not None
            select.select([process.stdout], [], [], _STARTING_S)
            yield process
        finally:
            process.kill()


def _soon(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + _ANSWER_S
    while not (holds := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return holds
