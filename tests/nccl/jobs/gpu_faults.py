"""The faults of device.py, on a real GPU. The kernels are in gpu_kernels.ptx, and are launched through the driver."""

import contextlib
import ctypes
import functools
import mmap
import os
import socket
from pathlib import Path

import loopback
import torch

_DRIVER = ctypes.CDLL("libcuda.so.1")
_KERNELS = Path(__file__).with_name("gpu_kernels.ptx")

# These are from cuda.h.
_CAPTURE_MODE_RELAXED = 2
_REGISTER_FOR_DEVICES = 0x01 | 0x02  # CU_MEMHOSTREGISTER_PORTABLE and CU_MEMHOSTREGISTER_DEVICEMAP.

_NO_ADDRESS = 0
_UNMAPPED_ADDRESS = 8
_ONE_THREAD = (1, 1, 1, 1, 1, 1)  # The sizes of the grid and of its block.


def prepare():
    """Compiles and loads the kernels, which could otherwise wait for the device at the moment of a fault."""
    index = torch.cuda.current_device()
    _call("cuCtxSetCurrent", _context(index))
    for name in ("take_time", "meet"):
        _kernel(index, name)


def long_kernel(seconds):
    _launch("take_time", round(seconds * 1e9), _NO_ADDRESS)


def faulting_kernel():
    _launch("take_time", 0, _UNMAPPED_ADDRESS)


def custom_all_reduce():
    _launch("meet", _shared_counts(), int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))


def cut_link():
    """Takes down the loopback of the job's own network namespace. That cuts the other ranks' links too."""
    _require_sockets()
    namespace = os.readlink("/proc/self/ns/net")
    if namespace == os.environ["TEST_NCCL_OUTER_NETWORK"]:
        raise RuntimeError("a link is cut only in a network namespace of the job's own")
    torch.cuda.synchronize()
    loopback.set_up(False)


def fail_network():
    """Shuts down this rank's connections. The reading side alone would not do, since Linux still delivers to that."""
    _require_sockets()
    torch.cuda.synchronize()
    for descriptor in os.listdir("/proc/self/fd"):
        # Most descriptors are not connected sockets.
        with contextlib.suppress(OSError):
            _shut_down(int(descriptor))


def _require_sockets():
    if os.environ.get("NCCL_NET") != "Socket":
        raise RuntimeError("a test that breaks a link must have the marker `breaks_link`")


def _shut_down(descriptor):
    connection = socket.socket(fileno=descriptor)
    try:
        if connection.family not in (socket.AF_INET, socket.AF_INET6):
            return
        _, peer_port, *_ = connection.getpeername()
        is_the_store = peer_port == int(os.environ["MASTER_PORT"])
        if not is_the_store:
            connection.shutdown(socket.SHUT_RDWR)
    finally:
        connection.detach()


def _launch(name, *numbers):
    """Queues a kernel, whose arguments are all 64-bit numbers, on the current stream."""
    stream = torch.cuda.current_stream()
    # A thread has no context until it has used CUDA's runtime, and torch may not have needed that yet.
    _call("cuCtxSetCurrent", _context(stream.device_index))
    kernel = _kernel(stream.device_index, name)

    arguments = [ctypes.c_uint64(number) for number in numbers]
    addresses = (ctypes.c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
    shared_bytes = 0
    _call("cuLaunchKernel", kernel, *_ONE_THREAD, shared_bytes, ctypes.c_void_p(stream.cuda_stream), addresses, None)


@functools.cache
def _context(index):
    device = ctypes.c_int()
    context = ctypes.c_void_p()
    _call("cuInit", 0)
    _call("cuDeviceGet", ctypes.byref(device), index)
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    return context


@functools.cache
def _module(_index):
    """Returns the compiled kernels for the current context. The device's index only keeps the answers apart."""
    module = ctypes.c_void_p()
    with _allowed_during_a_capture():
        _call("cuModuleLoadData", ctypes.byref(module), _KERNELS.read_bytes())
    return module


@functools.cache
def _kernel(index, name):
    kernel = ctypes.c_void_p()
    with _allowed_during_a_capture():
        _call("cuModuleGetFunction", ctypes.byref(kernel), _module(index), name.encode())
    return kernel


@functools.cache
def _shared_counts():
    """Returns the device's address of a page of the host's memory that all ranks share."""
    page = _shared_page()
    host_address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(page)))
    device_address = ctypes.c_uint64()
    _call("cuCtxSetCurrent", _context(torch.cuda.current_device()))
    with _allowed_during_a_capture():
        _call("cuMemHostRegister_v2", host_address, ctypes.c_size_t(len(page)), _REGISTER_FOR_DEVICES)
        _call("cuMemHostGetDevicePointer_v2", ctypes.byref(device_address), host_address, 0)
    return device_address.value


@functools.cache
def _shared_page():
    """Returns the mapping, which the cache keeps alive."""
    with Path(os.environ["TEST_NCCL_SHARED_MEMORY"], "custom-all-reduce").open("a+b") as file:
        file.truncate(mmap.PAGESIZE)
        return mmap.mmap(file.fileno(), mmap.PAGESIZE)


@contextlib.contextmanager
def _allowed_during_a_capture():
    mode = ctypes.c_int(_CAPTURE_MODE_RELAXED)
    _call("cuThreadExchangeStreamCaptureMode", ctypes.byref(mode))
    try:
        yield
    finally:
        _call("cuThreadExchangeStreamCaptureMode", ctypes.byref(mode))


def _call(function, *arguments):
    """Calls the driver. A failure is raised in the words that torch has for its own calls."""
    error = getattr(_DRIVER, function)(*arguments)
    if error:
        text = ctypes.c_char_p(b"")
        _DRIVER.cuGetErrorString(error, ctypes.byref(text))
        raise RuntimeError(f"CUDA error: {(text.value or b'unknown error').decode()}\nin {function}")
