"""The agent's side of NVML, against tests/support/stand_in_nvml.c."""

import json
import os
import subprocess
import sys

import psutil
import pytest
from harness import SUPPORT, wait_until

# The loader reads LD_LIBRARY_PATH only as a process starts, so the probe runs in a process of its own.
# For each line of input, it prints the devices and notes of one capture.
DRIVER = """
import os, sys, msgspec
from flightrec.agent.probes.nvml import NvmlProbe
from flightrec.agent.probes.nvml_client import NvmlClient
from flightrec.agent.probes.probe import Node, Stage
from flightrec.agent.probes.runner import ProbeRunner
from flightrec.transport import NodeCapture, TakeCapture

def capture(nvml):
    node = Node(runtime=None, ranks=[], has_dying_process=False, nvml=nvml)
    probes = ProbeRunner([NvmlProbe()], TakeCapture(1, 0.0, 0.0, "all"), node)
    probes.start(Stage.PASSIVE)
    probes.wait()
    return probes.add_readings(NodeCapture(1, (), 0.0))

python = sys.executable
if os.path.exists("no-python"):
    sys.executable = "/nonexistent/python"
nvml = NvmlClient()
for line in sys.stdin:
    if line == "close\\n":
        nvml.close()
    if not os.path.exists("no-python"):
        sys.executable = python
    answer = capture(nvml)
    print(msgspec.json.encode([answer.devices, answer.notes]).decode(), flush=True)
nvml.close()
"""
WAIT_S = 20


class Node:
    """The driver above, with a stand-in NVML whose faults are switched on by files."""

    def __init__(self, folder, library_folder):
        self.folder = folder
        self.environment = os.environ | {
            "LD_LIBRARY_PATH": str(library_folder),
            "STAND_IN_FOLDER": str(folder),
        }
        self.process = None

    def set(self, name):
        (self.folder / name).touch()

    def clear(self, name):
        (self.folder / name).unlink()

    def ask(self, line="\n"):
        """Returns the devices, and the notes as one text. The first question starts the process."""
        if self.process is None:
            self.process = subprocess.Popen(
                [sys.executable, "-I", "-c", DRIVER],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                cwd=self.folder,
                env=self.environment,
                text=True,
            )
        self.process.stdin.write(line)
        self.process.stdin.flush()
        devices, notes = json.loads(self.process.stdout.readline())
        return devices, "\n".join(notes)

    def devices(self):
        devices, _ = self.ask()
        return devices

    def notes(self):
        _, notes = self.ask()
        return notes

    def gpu(self):
        """Returns the one GPU. A busy machine may miss the deadline, so this asks until there is an answer."""
        (device,) = wait_until(self.devices, "a device", WAIT_S)
        return device

    def wait_for_note(self, words):
        wait_until(lambda: words in self.notes(), f"a note with {words!r}", WAIT_S)

    def wait_for_xid(self):
        wait_until(lambda: self.gpu().get("xids") == [79], "the Xid", WAIT_S)

    def programs(self):
        return psutil.Process(self.process.pid).children()

    def kill_program(self):
        (program,) = self.programs()
        program.kill()
        wait_until(lambda: program.status() == psutil.STATUS_ZOMBIE, "NVML's process to die")


@pytest.fixture(scope="module")
def library_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nvml")
    source = SUPPORT / "stand_in_nvml.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / "libnvidia-ml.so.1", source], check=True)
    return folder


@pytest.fixture
def node(tmp_path, library_folder):
    node = Node(tmp_path, library_folder)
    yield node
    if node.process is not None:
        node.process.communicate(timeout=30)


def test_a_healthy_gpu_leaves_no_note(node):
    assert node.gpu()["use_percent"] == 100
    assert node.notes() == ""


def test_the_answer_after_a_timeout_is_a_fresh_one(node):
    assert node.gpu()["used_bytes"] > 0
    node.set("stuck")
    node.wait_for_note("its driver may be stuck")

    node.set("freed")
    node.clear("stuck")

    assert node.gpu()["used_bytes"] == 0


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("no-init", "could not be initialised: Driver Not Loaded"),
        ("no-count", "could not give the number of GPUs"),
        ("no-set", "failed while it listened for Xids"),
        ("no-register", "could not register for the Xids of GPU 0"),
        ("no-wait", "failed while it listened for Xids"),
        ("no-use", "could not give the use of GPU 0"),
        ("no-python", "could not be started"),
    ],
)
def test_a_failure_leaves_a_note_and_xids_are_heard_once_it_has_passed(node, fault, words):
    node.set(fault)
    node.wait_for_note(words)

    node.clear(fault)
    node.set("xid")

    node.wait_for_xid()


def test_the_xid_of_a_gpu_that_is_lost_is_kept(node):
    node.gpu()
    node.set("lost")
    node.set("xid")

    node.wait_for_xid()
    assert "lost" in node.gpu()["error"]


def test_a_dead_process_is_called_that_and_started_again_and_its_xids_are_kept(node):
    node.set("xid")
    node.wait_for_xid()
    node.clear("xid")

    node.kill_program()

    assert "was killed by SIGKILL and was started again" in node.notes()
    assert node.gpu()["xids"] == [79]
    assert "stuck" not in node.notes()


def test_a_process_that_dies_while_it_is_stuck_is_started_again(node):
    node.gpu()
    node.set("stuck")
    node.wait_for_note("its driver may be stuck")

    node.kill_program()
    node.clear("stuck")

    assert node.gpu()["use_percent"] == 100


def test_a_process_that_always_dies_is_given_up(node):
    node.set("abort")
    node.wait_for_note("exited with status 7, and is not started again")
    node.clear("abort")

    devices, notes = node.ask()

    assert devices == []
    assert node.programs() == []
    assert "stuck" not in notes


def test_no_process_is_started_after_close(node):
    node.gpu()

    assert node.ask("close\n") == ([], "")
    wait_until(lambda: all(program.status() == psutil.STATUS_ZOMBIE for program in node.programs()), "its end")


def test_the_process_imports_nothing_from_the_current_folder(node):
    (node.folder / "pynvml.py").write_text("raise SystemExit(3)")

    assert node.gpu()["use_percent"] == 100
