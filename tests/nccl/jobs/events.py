"""Jobs of two ranks that leave their devices at known places, for the tests of flightrec's own events.

Each scene has a group of its own, which is named for it. Rank 1 is the culprit.
"""

import ctypes
import os
import signal
import time
import weakref

import device
import torch
import torch.distributed as dist
from training import CULPRIT, DEVICE, RANK, say, start

PEER = 1 - RANK
FOR_EVER_S = 3600
LARGE = 1 << 20  # A send of so many numbers cannot finish before its receive has started.
MORE_CALLS_THAN_EVENTS = 4500


def make_data(size=4):
    return torch.ones(size, device=DEVICE)


def make_group(scene):
    return dist.new_group(group_desc=scene.__name__)


def stall_the_culprit():
    if RANK == CULPRIT:
        device.long_kernel(FOR_EVER_S)


def wait_for_the_test():
    say("READY")
    signal.pause()


def exchange(group, data):
    transfers = [dist.P2POp(dist.isend, data, PEER, group), dist.P2POp(dist.irecv, data.clone(), PEER, group)]
    for work in dist.batch_isend_irecv(transfers):
        work.wait()


def ping_pong(group, data, before_reply=None):
    if RANK == 0:
        dist.send(data, PEER, group)
        dist.recv(data, PEER, group)
        return
    dist.recv(data, PEER, group)
    if before_reply:
        before_reply()
    dist.send(data, PEER, group)


# ---- Scenes. Each first makes calls that finish, and yields. After that it leaves its stream stuck. ----


def synchronous(group, data):
    dist.all_reduce(data, group=group)
    dist.barrier(group)
    yield
    stall_the_culprit()
    dist.all_reduce(data, group=group)
    dist.all_reduce(data, group=group)


def waited_for(group, data):
    dist.all_reduce(data, group=group, async_op=True).wait()
    yield
    stall_the_culprit()
    first = dist.all_reduce(data, group=group, async_op=True)
    dist.all_reduce(data, group=group, async_op=True)
    first.wait()


def never_waited_for(group, data):
    dist.all_reduce(data, group=group, async_op=True)
    yield
    stall_the_culprit()
    dist.all_reduce(data, group=group, async_op=True)


def kernel_before_the_wait(group, data):
    dist.all_reduce(data, group=group)
    yield
    work = dist.all_reduce(data, group=group, async_op=True)
    stall_the_culprit()
    work.wait()


def uneven_gather(group, data):
    """torch runs this synchronous call on a stream of its own, so its return proves nothing."""
    parts = [make_data(LARGE), make_data(LARGE + 1)]
    dist.all_gather(parts, parts[RANK], group)
    yield
    stall_the_culprit()
    dist.all_gather(parts, parts[RANK], group)


def transfers(group, data):
    ping_pong(group, data)
    yield
    ping_pong(group, data, before_reply=stall_the_culprit)


def batched(group, data):
    exchange(group, data)
    yield
    stall_the_culprit()
    exchange(group, data)


def captured(group, data):
    dist.all_reduce(data, group=group)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(data, group=group)
        # flightrec's thread asks about the first call meanwhile, which must not invalidate the capture.
        time.sleep(1)
    graph.replay()
    yield


def refused(group, data):
    dist.all_reduce(data, group=group)
    try:
        dist.all_reduce(data[::2], group=group)
    except (ValueError, RuntimeError):
        say("REFUSED")
    yield


def after_many_calls(group, data):
    """Every event has been used before, on a group whose calls wait for nobody."""
    alone, _ = dist.new_subgroups(group_size=1)
    small = make_data()
    for _ in range(MORE_CALLS_THAN_EVENTS):
        dist.all_reduce(small, group=alone)
    yield from synchronous(group, data)


SCENES = (
    captured,
    synchronous,
    waited_for,
    never_waited_for,
    kernel_before_the_wait,
    uneven_gather,
    transfers,
    batched,
    refused,
    after_many_calls,
)


def play(*scenes):
    """Runs each scene on a stream of its own, so that one that is stuck does not hold the others."""
    start(os.environ.get("BACKEND", "nccl"))
    players = [(torch.cuda.Stream(), scene(make_group(scene), make_data(LARGE))) for scene in scenes]
    for _ in ("the calls that finish", "the calls that are stuck"):
        torch.cuda.synchronize()
        for stream, player in players:
            with torch.cuda.stream(stream):
                next(player, None)


# ---- Cases ----


def every_scene():
    play(*SCENES)
    wait_for_the_test()


def stuck_with_the_gil_held():
    play(synchronous)
    say("READY")
    ctypes.PyDLL(None).sleep(FOR_EVER_S)


def full_queue():
    start()
    data = make_data()
    dist.all_reduce(data)
    stall_the_culprit()
    say("READY")
    for _ in range(MORE_CALLS_THAN_EVENTS):
        dist.all_reduce(data)


def slow_device():
    """The CPU has issued everything long before the device is done."""
    start()
    data = make_data()
    dist.all_reduce(data)
    for _ in range(200):
        device.long_kernel(0.5)
        dist.all_reduce(data, async_op=True)
    wait_for_the_test()


def blocked_queries():
    start()
    data = make_data()
    dist.all_reduce(data)
    torch.cuda.synchronize()
    say("READY")
    wait_for_file("block")
    device.block_event_queries(FOR_EVER_S)
    dist.all_reduce(data)
    wait_for_file("exit")


def wait_for_file(name):
    while not os.path.exists(name):
        time.sleep(0.05)


def sticky_error():
    start()
    data = make_data()
    dist.all_reduce(data)
    device.long_kernel(0.1)
    device.faulting_kernel()
    dist.all_reduce(data)
    wait_for_the_test()


def unchanged_job():
    """Prints what a job could notice of the events."""
    dist.init_process_group("nccl")  # The job never chooses its device, so that the current one is not its own.
    for options in ({}, {"async_op": True}):
        data = make_data()
        work = dist.all_reduce(data, **options)
        references = [weakref.ref(data)]
        if work is not None:
            work.wait()
            references.append(weakref.ref(work))
        del data, work
        wait_until_freed(references)
    say("READY")
    wait_for_file("exit")
    contexts = [index for index in range(torch.cuda.device_count()) if torch._C._cuda_hasPrimaryContext(index)]
    extra = [index for index in contexts if index != DEVICE.index]
    say(f"rank {RANK} has other contexts on {extra}, and is on device {torch.cuda.current_device()}")


def wait_until_freed(references):
    while any(reference() is not None for reference in references) or torch.cuda.memory_allocated(DEVICE):
        time.sleep(0.05)
