"""Answers each line of standard input with the GPUs and what has failed, as one line of JSON, until that input ends."""

import ctypes
import json
import os
import select
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import pynvml  # type: ignore[import-untyped]

_WAIT_MS = 5000  # After each wait for an event, the GPUs that could not be registered are tried again.
_RETRY_S = 0.5
_REGISTERING_S = 0.5


def _reason(error: Exception) -> str:
    try:
        return str(error)
    except pynvml.NVMLError:  # pynvml asks the driver for the text of a code that it does not know.
        return type(error).__name__


def _address(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value


class _Listener:
    """NVML keeps no Xid that came before somebody listened, so this listens from the start, whatever fails."""

    def __init__(self) -> None:
        self.xids: defaultdict[int, list[int]] = defaultdict(list)
        self.failures: dict[str, str] = {}  # The last reason, by what failed. An Xid that was missed stays missed.
        self._has_tried = threading.Event()
        self._events: Any = None
        self._indexes: dict[int | None, int] = {}  # By handle. NVML cannot give the index of a GPU that it has lost.

    def start(self) -> None:
        threading.Thread(target=self._run, daemon=True).start()
        self._has_tried.wait(_REGISTERING_S)  # So that the first answer can tell of a failure to register.

    def _run(self) -> None:
        while True:
            try:
                self._register()
                self._has_tried.set()
                self._take_an_event()
            except pynvml.NVMLError_Timeout:
                continue
            except Exception as error:
                self.failures["failed while it listened for Xids, and may have missed one"] = _reason(error)
                self._has_tried.set()
                time.sleep(_RETRY_S)

    def _register(self) -> None:
        if self._events is None:
            self._events = pynvml.nvmlEventSetCreate()
        for index in range(pynvml.nvmlDeviceGetCount()):
            if index in self._indexes.values():
                continue
            try:
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                pynvml.nvmlDeviceRegisterEvents(handle, pynvml.nvmlEventTypeXidCriticalError, self._events)
                self._indexes[_address(handle)] = index
            except pynvml.NVMLError as error:
                self.failures[f"could not register for the Xids of GPU {index}"] = _reason(error)

    def _take_an_event(self) -> None:
        event = pynvml.nvmlEventSetWait_v2(self._events, _WAIT_MS)
        index = self._indexes.get(_address(event.device))
        if index is None:
            self.failures[f"reported Xid {event.eventData}"] = "it did not say of which GPU"
        elif event.eventData not in self.xids[index]:
            self.xids[index].append(event.eventData)


class _Session:
    def __init__(self) -> None:
        self._listener = _Listener()
        self._is_initialised = False
        self._start_failure = ""
        self._failures: list[str] = []  # Of the answer that is being made.

    def initialise(self) -> None:
        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError as error:
            self._start_failure = _reason(error)
            return
        self._is_initialised = True
        self._listener.start()

    def answer(self) -> dict[str, object]:
        self._failures = []
        if not self._is_initialised:
            self.initialise()
        if not self._is_initialised:
            return {"devices": [], "failures": [f"could not be initialised: {self._start_failure}"]}
        if self._start_failure:
            self._failures.append(f"was initialised late, and may have missed an Xid: {self._start_failure}")
        count = self._ask("the number of GPUs", pynvml.nvmlDeviceGetCount)
        # A GPU that has had an Xid is reported even if NVML no longer counts it.
        indexes = sorted({*range(count or 0), *self._listener.xids.copy()})
        devices = [self._device(index) for index in indexes]
        for what, reason in self._listener.failures.copy().items():
            self._failures.append(f"{what}: {reason}")
        return {"devices": devices, "failures": self._failures}

    def _device(self, index: int) -> dict[str, object]:
        found: dict[str, object] = {"host": "", "index": index, "xids": self._listener.xids[index]}
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
        except pynvml.NVMLError as error:
            return found | {"error": _reason(error)}
        uncorrected = pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC
        processes = self._ask(f"the processes of GPU {index}", pynvml.nvmlDeviceGetComputeRunningProcesses, handle)
        use = self._ask(f"the use of GPU {index}", pynvml.nvmlDeviceGetUtilizationRates, handle)
        errors = self._ask(f"the ECC errors of GPU {index}", pynvml.nvmlDeviceGetTotalEccErrors, handle, *uncorrected)
        return found | {
            "pids": [process.pid for process in processes or ()],
            "use_percent": None if use is None else use.gpu,
            "used_bytes": memory.used,
            "total_bytes": memory.total,
            "ecc_errors": errors,
        }

    def _ask(self, what: str, query: Callable[..., Any], *arguments: object) -> Any:
        """None if there is no answer. It is no failure that a GPU does not support a query."""
        try:
            return query(*arguments)
        except pynvml.NVMLError_NotSupported:
            return None
        except pynvml.NVMLError as error:
            self._failures.append(f"could not give {what}: {_reason(error)}")
            return None


def _leave_with_the_agent() -> None:
    """Also when the main thread is stuck in the driver."""
    poller = select.poll()
    poller.register(0, select.POLLHUP)
    poller.poll()
    os._exit(0)


def main() -> None:
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)  # Meant for the job.
    threading.Thread(target=_leave_with_the_agent, daemon=True).start()
    session = _Session()
    session.initialise()
    while os.read(0, 1):
        # The first newline ends whatever a library may have printed without one.
        print("\n" + json.dumps(session.answer()), flush=True)


if __name__ == "__main__":
    main()
