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

Json = dict[str, object]

_STDIN = 0
_EVENT_WAIT_MS = 5000  # After each wait for an event, the GPUs that could not be registered are tried again.
_RETRY_S = 0.5
_FIRST_REGISTRATION_S = 0.5
_SIGNALS_FOR_THE_JOB = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


def _describe_error(error: Exception) -> str:
    try:
        return str(error)
    except pynvml.NVMLError:  # pynvml asks the driver for the text of a code that it does not know.
        return type(error).__name__


def _address_of(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value


class _XidListener:
    """Collects Xids from the start, whatever fails, because NVML keeps none that came before somebody listened."""

    def __init__(self) -> None:
        self.xids_by_gpu: defaultdict[int, list[int]] = defaultdict(list)
        # What has failed, with its last reason. Nothing is taken out, since an Xid that was missed stays missed.
        self.failures: dict[str, str] = {}
        self._has_tried_to_register = threading.Event()
        self._event_set: Any = None
        # NVML cannot give the index of a GPU that it has lost.
        self._index_by_handle: dict[int | None, int] = {}

    def start(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        # The wait lets the first answer tell of a failure to register.
        self._has_tried_to_register.wait(_FIRST_REGISTRATION_S)

    def _listen(self) -> None:
        while True:
            try:
                self._register_gpus()
                self._has_tried_to_register.set()
                self._receive_event()
            except pynvml.NVMLError_Timeout:
                continue
            except Exception as error:
                self.failures["failed while it listened for Xids, and may have missed one"] = _describe_error(error)
                self._has_tried_to_register.set()
                time.sleep(_RETRY_S)

    def _register_gpus(self) -> None:
        if self._event_set is None:
            self._event_set = pynvml.nvmlEventSetCreate()
        for index in range(pynvml.nvmlDeviceGetCount()):
            if index not in self._index_by_handle.values():
                self._register_gpu(index)

    def _register_gpu(self, index: int) -> None:
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            pynvml.nvmlDeviceRegisterEvents(handle, pynvml.nvmlEventTypeXidCriticalError, self._event_set)
        except pynvml.NVMLError as error:
            self.failures[f"could not register for the Xids of GPU {index}"] = _describe_error(error)
        else:
            self._index_by_handle[_address_of(handle)] = index

    def _receive_event(self) -> None:
        event = pynvml.nvmlEventSetWait_v2(self._event_set, _EVENT_WAIT_MS)
        xid = event.eventData
        index = self._index_by_handle.get(_address_of(event.device))
        if index is None:
            self.failures[f"reported Xid {xid}"] = "it did not say of which GPU"
        elif xid not in self.xids_by_gpu[index]:
            self.xids_by_gpu[index].append(xid)


class _GpuReader:
    def __init__(self) -> None:
        self._listener = _XidListener()
        self._is_initialised = False
        self._initialisation_error = ""
        self._failures: list[str] = []  # They belong to the answer that is being made.

    def initialise(self) -> None:
        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError as error:
            self._initialisation_error = _describe_error(error)
            return
        self._is_initialised = True
        self._listener.start()

    def answer(self) -> Json:
        self._failures = []
        devices = self._read_devices()
        return {"devices": devices, "failures": self._failures}

    def _read_devices(self) -> list[Json]:
        if not self._is_initialised:
            self.initialise()
        if not self._is_initialised:
            self._failures.append(f"could not be initialised: {self._initialisation_error}")
            return []
        if self._initialisation_error:
            self._failures.append(f"was initialised late, and may have missed an Xid: {self._initialisation_error}")

        count = self._query("the number of GPUs", pynvml.nvmlDeviceGetCount)
        indexes = set(range(count or 0))
        # A GPU that has had an Xid is reported even if NVML no longer counts it.
        # The listener's tables are copied because its thread may add to them meanwhile.
        indexes.update(self._listener.xids_by_gpu.copy())
        devices = [self._read_device(index) for index in sorted(indexes)]
        for what, reason in self._listener.failures.copy().items():
            self._failures.append(f"{what}: {reason}")
        return devices

    def _read_device(self, index: int) -> Json:
        device: Json = {
            "host": "",
            "index": index,
            "xids": self._listener.xids_by_gpu[index],
        }
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
        except pynvml.NVMLError as error:
            device["error"] = _describe_error(error)
            return device

        processes = self._query(f"the processes of GPU {index}", pynvml.nvmlDeviceGetComputeRunningProcesses, handle)
        use = self._query(f"the use of GPU {index}", pynvml.nvmlDeviceGetUtilizationRates, handle)
        ecc_errors = self._query(
            f"the ECC errors of GPU {index}",
            pynvml.nvmlDeviceGetTotalEccErrors,
            handle,
            pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED,
            pynvml.NVML_VOLATILE_ECC,
        )
        return device | {
            "pids": [process.pid for process in processes or ()],
            "use_percent": None if use is None else use.gpu,
            "used_bytes": memory.used,
            "total_bytes": memory.total,
            "ecc_errors": ecc_errors,
        }

    def _query(self, what: str, function: Callable[..., Any], *arguments: object) -> Any:
        """Returns NVML's answer, or None. It is no failure that a GPU does not support a query."""
        try:
            return function(*arguments)
        except pynvml.NVMLError_NotSupported:
            return None
        except pynvml.NVMLError as error:
            self._failures.append(f"could not give {what}: {_describe_error(error)}")
            return None


def _exit_with_the_agent() -> None:
    """Ends this process when its input is closed, even if the main thread is stuck in the driver."""
    poller = select.poll()
    poller.register(_STDIN, select.POLLHUP)
    poller.poll()
    os._exit(0)


def main() -> None:
    for number in _SIGNALS_FOR_THE_JOB:
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_exit_with_the_agent, daemon=True).start()
    reader = _GpuReader()
    reader.initialise()
    while os.read(_STDIN, 1):
        # The first newline ends whatever a library may have printed without one.
        print("\n" + json.dumps(reader.answer()), flush=True)


if __name__ == "__main__":
    main()
