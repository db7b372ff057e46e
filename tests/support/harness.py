"""Real jobs for the tests: starting them, waiting for their states, and ending what is left of them."""

import contextlib
import functools
import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
import uuid
from pathlib import Path

import psutil

import flightrec

SUPPORT = Path(__file__).resolve().parent
ROOT = SUPPORT.parent.parent
EXAMPLES = ROOT / "examples"
FIXTURES = ROOT / "tests" / "fixtures"
BIN = Path(sys.executable).parent
FLIGHTREC = str(BIN / "flightrec")
MARK = "TEST_JOB_MARK"
DEADLINE_S = float(os.environ.get("TEST_DEADLINE_S", "120"))

# Forking after one import of torch is several times faster than torchrun, and sets no RANK.
_FORKED_RANKS = """\
import os, signal, sys, threading, time
import torch
import torch.distributed as dist

def say(text):
    os.write(1, f"{{text}}\\n".encode())

def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.02)

def body(rank):
{body}

torch.set_num_threads(1)
store = f"file://{{os.getcwd()}}/store-{{os.getpid()}}"
for rank in range({ranks}):
    if os.fork() == 0:
        dist.init_process_group("gloo", store, rank=rank, world_size={ranks})
        say(f"rank {{rank}} is pid {{os.getpid()}}")
        body(rank)
        os._exit(0)
sys.exit(max([abs(os.waitstatus_to_exitcode(os.wait()[1])) for _ in range({ranks})]))
"""


def wait_until(condition, what, seconds=DEADLINE_S):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what() if callable(what) else what}"
        time.sleep(0.02)
    return result


def line_of(path, marker):
    (number,) = [n for n, line in enumerate(Path(path).read_text().splitlines(), 1) if marker in line]
    return number


def torchrun(script, *arguments, ranks=4, options=()):
    rendezvous = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    return [str(BIN / "torchrun"), "--nproc-per-node", str(ranks), *rendezvous, *options, str(script), *arguments]


def python(code):
    return [sys.executable, "-c", textwrap.dedent(code)]


@functools.cache
def _can_isolate():
    tools = shutil.which("unshare") and shutil.which("ip")
    return bool(tools) and subprocess.run(["unshare", "-nm", "true"], capture_output=True, check=False).returncode == 0


class Job:
    def __init__(self, process, folder, mark):
        self.process = process
        self.folder = folder
        self.out = folder / "flightrec-out"
        self._mark = mark

    @property
    def stdout(self):
        return (self.folder / f"{self._mark}.out").read_text(errors="replace")

    @property
    def stderr(self):
        return (self.folder / f"{self._mark}.err").read_text(errors="replace")

    def until(self, condition, what):
        def holds():
            ended = self.process.poll() is not None
            result = condition()
            assert result or not ended, f"the job ended before {what}:\n{self.stdout}\n{self.stderr}"
            return result

        return wait_until(holds, lambda: f"{what}:\n{self.stdout}\n{self.stderr}")

    def prints(self, text, times=1):
        self.until(lambda: (self.stdout + self.stderr).count(text) >= times, repr(text))

    def incidents(self):
        return sorted(self.out.glob("*/incident-*"))

    def verdict(self, number=1):
        self.until(lambda: len(self.incidents()) >= number, f"incident {number}")
        return json.loads((self.incidents()[number - 1] / "verdict.json").read_text())

    def evidence(self, number=1):
        files = sorted(self.incidents()[number - 1].glob("evidence-*.json"))
        return [json.loads(file.read_text())["part"] for file in files]

    def pid_of_rank(self, rank):
        self.prints(f"rank {rank} is pid ")
        return int(self.stdout.rpartition(f"rank {rank} is pid ")[2].split()[0])

    def daemon(self, name):
        def find():
            with contextlib.suppress(psutil.Error):
                children = psutil.Process(self.process.pid).children()
                return [child for child in children if child.cmdline()[2:4] == ["flightrec", name]]

        return self.until(find, f"the {name}")[0]

    def daemons(self, name):
        """On every node."""
        found = []
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                found += [process] if process.cmdline()[2:4] == ["flightrec", name] else []
        # One that has just forked has a twin.
        return [process for process in found if process.parent() not in found]

    def runtime(self):
        return Path(self.daemon("agent").cmdline()[-1])

    def release(self, name="go"):
        (self.folder / name).touch()

    def wait(self):
        wait_until(lambda: self.process.poll() is not None, lambda: f"the end:\n{self.stdout}\n{self.stderr}", 180)
        return self.process.returncode

    def processes(self):
        """Everything that this job started and that still lives, known by the mark that it inherited."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get(MARK) == self._mark:
                    found.append(process)
        return found

    def end(self):
        def kill(processes):
            for process in processes:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            return not processes

        def is_flightrec(process):
            with contextlib.suppress(psutil.Error):
                return process.pid == self.process.pid or process.cmdline()[1:3] == ["-m", "flightrec"]

        # The job first, so that flightrec gets to clean up after it.
        wait_until(lambda: kill([p for p in self.processes() if not is_flightrec(p)]), "the job's end")
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(10 if FLIGHTREC in self.process.args else 0)
        self.process.kill()
        self.process.wait()
        wait_until(lambda: kill(self.processes()), "flightrec's end")


class Lab:
    """A folder, and the jobs that a test starts in it."""

    def __init__(self, folder):
        self.folder = folder
        self.cache = folder / ".cache"
        self.jobs = []
        self.isolated = _can_isolate()

    def environment(self, **extra):
        left_out = ("FLIGHTREC_", "SLURM_", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(left_out)}
        return {
            **inherited,
            "GLOO_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": "1",
            "XDG_CACHE_HOME": str(self.cache),
            **extra,
        }

    def start(self, command, env=None, *, isolate=True, **options):
        """Starts any command, in a network namespace with nothing but loopback where that is allowed."""
        mark = uuid.uuid4().hex
        if self.isolated and isolate:
            hosts = self.folder / ".hosts"
            hosts.write_text(f"127.0.0.1 localhost {os.uname().nodename}\n::ffff:127.0.0.1 localhost\n")
            script = (
                f'{shutil.which("ip")} link set lo up && {shutil.which("mount")} --bind "$0" /etc/hosts'
                f' && {shutil.which("mount")} --bind /dev/null /etc/resolv.conf && exec "$@"'
            )
            command = [shutil.which("unshare"), "-nm", "/bin/sh", "-c", script, str(hosts), *command]
        with (self.folder / f"{mark}.out").open("w") as out, (self.folder / f"{mark}.err").open("w") as err:
            defaults = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err, "start_new_session": True}
            environment = self.environment(**{MARK: mark, **(env or {})})
            process = subprocess.Popen(command, cwd=self.folder, env=environment, **{**defaults, **options})
        self.jobs.append(Job(process, self.folder, mark))
        return self.jobs[-1]

    def run(self, command, *flags, **options):
        return self.start([FLIGHTREC, "run", *flags, "--", *command], **options)

    def write(self, name, code):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(code))
        return path

    def ranks(self, count, body):
        """A command that runs `body` on real Gloo ranks. Its file is train.py."""
        code = _FORKED_RANKS.format(ranks=count, body=textwrap.indent(textwrap.dedent(body), "    "))
        return [sys.executable, str(self.write("train.py", code))]

    def line(self, marker):
        return line_of(self.folder / "train.py", marker)

    def flightrec(self, *arguments, env=None):
        environment = self.environment(**(env or {}))
        command = [FLIGHTREC, *map(str, arguments)]
        return subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True, check=False)

    def collect(self):
        result = self.flightrec("collect", "--out", "flightrec-out", "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)


def verdict_of(*paths):
    """As `flightrec analyze --json` gives it, without a process."""
    return flightrec.analyze(paths)


def culprits(verdict):
    """{rank: line}."""
    return {culprit["rank"]: culprit["site"] and culprit["site"]["line"] for culprit in verdict["culprits"]}


def waiters(verdict):
    return {(waiting["op"], *waiting["ranks"]) for waiting in verdict["waiting"]}


def tcp_ports(process):
    """Those that it listens on, in its own network namespace."""
    sockets = set()
    for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            sockets.add(os.readlink(descriptor))
    tables = (Path(f"/proc/{process.pid}/net/{name}") for name in ("tcp", "tcp6"))
    rows = [line.split() for table in tables if table.exists() for line in table.read_text().splitlines()]
    return {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets}


def assert_refused(result, *words):
    assert (result.returncode, result.stdout) == (2, "")
    (message,) = result.stderr.splitlines()
    assert message.startswith("flightrec: error: ")
    assert all(word in message for word in words), message
