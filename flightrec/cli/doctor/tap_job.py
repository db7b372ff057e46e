"""The job that each kernel is tried on, in the job's own Python. It takes every path of the native one."""

import importlib
import os
import signal
import sys
import threading
from typing import Any

torch: Any = importlib.import_module("torch")
dist: Any = importlib.import_module("torch.distributed")


def issue(group: Any) -> None:
    for dtype in (torch.float32, torch.int64):
        for size in (1, 3):
            x = torch.ones(size, 2, dtype=dtype)
            dist.all_reduce(x, group=group)
            dist.broadcast(x, 0, group=group, async_op=True).wait()
            dist.all_gather([gathered := torch.zeros_like(x)], x, group=group)
            dist.all_to_all_single(torch.zeros_like(x), x, [size], [size], group=group)
            print(gathered)
    dist.all_reduce_coalesced([torch.ones([1] * 25)] * 5, group=group)  # Too long to describe.
    dist.monitored_barrier(group)
    try:
        dist.all_gather([torch.ones(3)], torch.ones(4), group=group)
    except RuntimeError as error:
        print(type(error))
    dist.barrier(group=group)


def interrupt_a_hook() -> None:
    def on_alarm(_number: int, _frame: object) -> None:
        raise TimeoutError

    signal.signal(signal.SIGALRM, on_alarm)
    sites = sys.modules["_flightrec_hooks._callsites"].CallSites
    intern, sites.intern = sites.intern, lambda *_: signal.raise_signal(signal.SIGALRM)
    try:
        dist.all_reduce(torch.ones(1))
    except TimeoutError:
        print("interrupted")
    sites.intern = intern


def main() -> None:
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    issue(None)
    for _ in range(2):
        group = dist.new_group()
        thread = threading.Thread(target=issue, args=(group,))
        thread.start()
        thread.join()
        dist.destroy_process_group(group)
    interrupt_a_hook()
    sys.stdout.flush()
    os._exit(0)  # Gloo's threads sometimes abort a Python that is shutting down.


if __name__ == "__main__":
    main()
