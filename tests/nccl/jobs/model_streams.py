"""Checks what the stand-in's model says of streams and of waiting for them. Each job has one rank."""

import functools
import os
import subprocess
import threading
import time

import device
import torch
from model_points import (
    HOLD_S,
    NOT_MODELLED,
    SETTLE_S,
    comes_true,
    finish,
    hold_stream,
    in_a_thread,
    mark,
    point,
    spins,
    warm_up,
)
from training import DEVICE

_MOST_LAUNCHES = 20_000
_USUAL_QUEUE_LENGTHS = range(900, 1200)


def streams():
    warm_up()
    check_order()
    check_two_streams(1, "One stream's kernels do not hold up another's")
    check_events()
    check_waiting_for_an_event()
    check_first_use_of_a_kernel()
    check_a_stopped_process()
    finish()


def one_connection():
    os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] = "1"
    warm_up()
    statement = "Streams do not hold each other up under CUDA_DEVICE_MAX_CONNECTIONS=1"
    check_two_streams(NOT_MODELLED, statement, may_differ=True)
    finish()


def check_order():
    end = hold_stream()
    point(1, "A launch returns before its kernel has ended", not end.query())
    device.long_kernel(0)
    mark().synchronize()
    point(1, "A stream runs its kernels in order", end.query())


def check_two_streams(number, statement, may_differ=False):
    other = torch.cuda.Stream()
    first_end = hold_stream()
    # This kernel cannot start, so it blocks whatever shares a hardware queue with it.
    device.long_kernel(0)
    with torch.cuda.stream(other):
        device.long_kernel(0)
    other.synchronize()
    point(number, statement, not first_end.query(), may_differ=may_differ)
    torch.cuda.synchronize()


def check_events():
    event = mark()
    event.synchronize()
    device.long_kernel(HOLD_S)
    event.record()
    point(5, "An event stands for its latest record", not event.query())
    torch.cuda.synchronize()


def check_waiting_for_an_event():
    other, idle = torch.cuda.Stream(), torch.cuda.Stream()
    end = hold_stream()
    awaited = mark()
    other.wait_event(awaited)
    awaited.record(idle)
    other_end = other.record_event()
    is_host_free = not end.query()
    other_end.synchronize()
    point(6, "A stream's wait for an event does not hold the host", is_host_free)
    point(6, "It holds the stream, even if the event is recorded again", comes_true(end.query, SETTLE_S))


def check_first_use_of_a_kernel():
    values = torch.ones(1, device=DEVICE)
    end = hold_stream()
    values.ceil_()
    point(NOT_MODELLED, "The first use of a kernel does not wait for the device", not end.query(), may_differ=True)
    torch.cuda.synchronize()


def check_a_stopped_process():
    kernels = 4
    for _ in range(kernels):
        device.long_kernel(HOLD_S / kernels)
    end = mark()
    subprocess.run(["sh", "-c", f"kill -STOP $PPID; sleep {HOLD_S + 1}; kill -CONT $PPID"], check=True)
    point(NOT_MODELLED, "A stopped process's device stops too", not end.query(), may_differ=True)
    torch.cuda.synchronize()


def waits():
    warm_up()
    value = torch.ones(1, device=DEVICE)
    check_a_wait("A stream's sync", torch.cuda.current_stream().synchronize)
    check_a_wait("The device's sync", torch.cuda.synchronize)
    check_a_wait("An event's sync", lambda: mark().synchronize())
    check_a_wait("`.item()`", value.item)
    check_freeing()
    finish()


def check_a_wait(name, wait):
    end = hold_stream()
    waiter = in_a_thread(wait)
    is_spinning = spins(waiter)
    is_query_prompt = not end.query()
    waiter.join()
    point(3, f"{name} spins without the GIL until the device is done", is_spinning and end.query())
    point(12, f"{name} does not block another thread's event query", is_query_prompt, may_differ=True)


def check_freeing():
    torch.empty(64 << 20, dtype=torch.uint8, device=DEVICE)
    end = hold_stream()
    freeing = in_a_thread(torch.cuda.empty_cache)
    is_waiting = freeing.is_alive()
    is_query_prompt = not end.query()
    freeing.join()
    point(7, "Freeing memory waits for the device", is_waiting, may_differ=True)
    point(12, "Freeing memory does not block another thread's event query", is_query_prompt, may_differ=True)
    torch.cuda.synchronize()


def queue():
    warm_up()
    launch = functools.partial(device.long_kernel, 0)
    with Filler(launch) as filler:
        launches = filler.count
        point(3, "A launch on a full queue waits, and spins", filler.is_held and spins(filler.thread))
        point(12, "It does not block another thread's event query", not filler.end.query(), may_differ=True)
    is_usual = launches in _USUAL_QUEUE_LENGTHS
    point(2, "A stream's queue takes about 1,024 launches", is_usual, f"{launches} fitted", may_differ=True)

    event = torch.cuda.Event()
    with Filler(lambda: (launch(), event.record())) as filler:
        is_as_long = filler.count > 0.9 * launches
        point(2, "An event takes no room in that queue", is_as_long, f"{filler.count} pairs fitted", may_differ=True)
    finish()


class Filler:
    """Repeats a launch behind a long kernel, in a thread. The context is entered once that thread gets no further."""

    def __init__(self, launch):
        self._launch = launch
        self._must_stop = threading.Event()
        self.count = 0

    def __enter__(self):
        self.end = hold_stream(2 * HOLD_S)
        self.thread = in_a_thread(self._fill)
        earlier_count = None
        while self.count != earlier_count:
            earlier_count = self.count
            time.sleep(SETTLE_S)
        self.is_held = self.thread.is_alive()
        return self

    def __exit__(self, *_):
        self._must_stop.set()
        self.thread.join()
        torch.cuda.synchronize()

    def _fill(self):
        while self.count < _MOST_LAUNCHES and not self._must_stop.is_set():
            self._launch()
            self.count += 1
