"""The job that each kernel is tried on, in the job's own Python. It takes every path of the native kernel."""

import importlib
import os
import signal
import sys
import threading
from typing import Any

torch: Any = importlib.import_module("torch")
dist: Any = importlib.import_module("torch.distributed")


def issue_collectives(group: Any) -> None:
    for dtype in (torch.float32, torch.int64):
        for size in (1, 3):
            issue_common_collectives(group, dtype, size)

    too_long_to_describe = [torch.ones([1] * 25)] * 5
    dist.all_reduce_coalesced(too_long_to_describe, group=group)
    dist.monitored_barrier(group)
    issue_a_failing_collective(group)
    dist.barrier(group=group)


def issue_common_collectives(group: Any, dtype: Any, size: int) -> None:
    tensor = torch.ones(size, 2, dtype=dtype)
    gathered = torch.zeros_like(tensor)
    dist.all_reduce(tensor, group=group)
    dist.broadcast(tensor, 0, group=group, async_op=True).wait()
    dist.all_gather([gathered], tensor, group=group)
    dist.all_to_all_single(torch.zeros_like(tensor), tensor, [size], [size], group=group)
    print(gathered)


def issue_a_failing_collective(group: Any) -> None:
    try:
        dist.all_gather([torch.ones(3)], torch.ones(4), group=group)
    except RuntimeError as error:
        print(type(error))


def issue_from_a_thread_on_a_new_group() -> None:
    group = dist.new_group()
    thread = threading.Thread(target=issue_collectives, args=(group,))
    thread.start()
    thread.join()
    dist.destroy_process_group(group)


def interrupt_a_hook() -> None:
    """Raises from a signal handler while the tap runs Python code. The job must get that exception."""

    def on_alarm(_number: int, _frame: object) -> None:
        raise TimeoutError

    def raise_alarm(*_arguments: object) -> None:
        signal.raise_signal(signal.SIGALRM)

    signal.signal(signal.SIGALRM, on_alarm)
    call_sites = sys.modules["_flightrec_hooks._callsites"].CallSites
    original_intern = call_sites.intern
    call_sites.intern = raise_alarm
    try:
        dist.all_reduce(torch.ones(1))
    except TimeoutError:
        print("interrupted")
    call_sites.intern = original_intern


def main() -> None:
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    issue_collectives(None)
    for _ in range(2):
        issue_from_a_thread_on_a_new_group()
    interrupt_a_hook()
    sys.stdout.flush()
    os._exit(0)  # Gloo's threads sometimes abort a Python that is shutting down.


if __name__ == "__main__":
    main()
