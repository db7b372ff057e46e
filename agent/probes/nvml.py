"""The node's GPUs. NVML can hang with the driver, so a process apart asks it, and listens for Xids meanwhile."""

import contextlib
import ctypes
import importlib.util
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time

import msgspec
from msgspec.structs import replace

from flightrec.evidence.records import Device
from flightrec.runtime import NEUTRAL_FOLDER

DEADLINE_S = 1.5
_MOST_RESTARTS = 3
_EXIT_S = 0.2


class _Answer(msgspec.Struct):
    devices: list[Device]
    failures: list[str]


class _Helper:
    """One run of `_tools/_nvml_main.py`."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-m", "flightrec.programs.nvml_main"],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=NEUTRAL_FOLDER,
        )
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        self._questions = self._process.stdin
        self._answers = self._process.stdout
        self._unread = b""
        self._owes_an_answer = False

    def ask(self, deadline: float) -> _Answer:
        """Raises TimeoutError if the process is stuck, and EOFError or BrokenPipeError if it has ended."""
        if self._owes_an_answer:  # That answer describes an earlier moment, so it is thrown away.
            self._read_answer(deadline)
        self._questions.write(b"\n")
        self._owes_an_answer = True
        return self._read_answer(deadline)

    def _read_answer(self, deadline: float) -> _Answer:
        while True:
            line = self._read_line(deadline)
            with contextlib.suppress(msgspec.MsgspecError):  # A library may print lines of its own.
                answer = msgspec.json.decode(line, type=_Answer)
                self._owes_an_answer = False
                return answer

    def _read_line(self, deadline: float) -> bytes:
        poller = select.poll()
        poller.register(self._answers, select.POLLIN)
        while b"\n" not in self._unread:
            left_s = deadline - time.monotonic()
            if left_s <= 0 or not poller.poll(left_s * 1000):
                raise TimeoutError
            piece = os.read(self._answers.fileno(), 1 << 16)
            if not piece:
                raise EOFError
            self._unread += piece
        line, _, self._unread = self._unread.partition(b"\n")
        return line

    def how_it_ended(self) -> str:
        self._wait()
        status = self._process.returncode
        if status is None:
            return "closed its pipe"
        if status >= 0:
            return f"exited with status {status}"
        with contextlib.suppress(ValueError):
            return f"was killed by {signal.Signals(-status).name}"
        return f"was killed by signal {-status}"

    def end(self) -> None:
        self._process.kill()
        self._wait()

    def _wait(self) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_S)


class Nvml:
    def __init__(self) -> None:
        self._host = socket.gethostname()
        self._asking = threading.Lock()
        self._helper: _Helper | None = None
        self._starts_left = _MOST_RESTARTS + 1 if _is_installed() else 0
        self._trouble = ""  # The last thing that went wrong with the process. Later captures lack its Xids too.
        self._xids: dict[int, tuple[int, ...]] = {}  # By device. A new process knows none of the earlier ones.
        self._start()

    def devices(self) -> tuple[tuple[Device, ...], tuple[str, ...]]:
        """The devices, and a note for each thing that has failed. It never raises."""
        deadline = time.monotonic() + DEADLINE_S
        devices: tuple[Device, ...] = ()
        try:
            with self._asking:
                answer = self._ask(deadline)
                devices = tuple(map(self._completed, answer.devices))
            notes = [f"NVML on {self._host} {failure}" for failure in answer.failures]
        except TimeoutError:
            notes = [f"NVML on {self._host} gave no answer in {DEADLINE_S:g} s: its driver may be stuck"]
        except Exception as error:  # The rest of the capture must not be lost over the GPUs' part.
            notes = [f"NVML on {self._host} could not be asked: {error!r}"]
        if self._trouble:
            notes.insert(0, f"NVML's process on {self._host} {self._trouble}")
        return devices, tuple(notes)

    def close(self) -> None:
        self._starts_left = 0
        helper = self._helper
        self._helper = None
        if helper is not None:
            helper.end()

    def _ask(self, deadline: float) -> _Answer:
        if self._helper is None:
            self._start()
        while self._helper is not None:
            helper = self._helper
            try:
                return helper.ask(deadline)
            except (EOFError, BrokenPipeError):
                self._replace(helper)
        return _Answer([], [])

    def _replace(self, dead: _Helper) -> None:
        ending = dead.how_it_ended()
        dead.end()
        self._helper = None
        if self._starts_left:
            self._trouble = f"{ending} and was started again, so an Xid may have been missed"
        else:
            self._trouble = f"{ending}, and is not started again after {_MOST_RESTARTS} restarts"
        self._start()

    def _start(self) -> None:
        if not self._starts_left:
            return
        self._starts_left -= 1
        try:
            self._helper = _Helper()
        except OSError as error:
            self._trouble = f"could not be started ({error.strerror}), so an Xid may have been missed"

    def _completed(self, device: Device) -> Device:
        earlier = self._xids.get(device.index, ())
        xids = tuple(dict.fromkeys(earlier + device.xids))
        self._xids[device.index] = xids
        return replace(device, host=self._host, xids=xids)


def _is_installed() -> bool:
    """Where there is no driver or no binding for it, there is no need for a process, and nothing has failed."""
    if importlib.util.find_spec("pynvml") is None:
        return False
    try:
        ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return False
    return True
