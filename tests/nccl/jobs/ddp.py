"""One step of DDP in each of its styles. Each has a group of its own, whose description is the style's name."""

import contextlib

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint
from training import DEVICE, make_batch, make_model, say, start, wait_for_release

STEPS = 3


class PartlyCheckpointed(torch.nn.Module):
    """Its later layers get their gradients in backward passes that are nested in the outer one."""

    def __init__(self):
        super().__init__()
        self.layers = make_model()

    def forward(self, batch):
        first, *rest = self.layers
        hidden = first(batch)
        for layer in rest:
            hidden = checkpoint(layer, hidden, use_reentrant=True)
        return hidden


def wrap(style, module=None, **options):
    group = dist.new_group(group_desc=style)
    return DistributedDataParallel(module or make_model(), process_group=group, bucket_cap_mb=0.25, **options)


def take_steps(model):
    for _ in range(STEPS):
        model(make_batch()).sum().backward()


def keep_a_work(model):
    """The job issues a call of its own in backward, and does not wait for it. Returns its Work."""
    works = []
    extra = torch.ones(4, device=DEVICE)
    with model.no_sync():
        loss = model(make_batch()).sum()
    loss.register_hook(lambda _: works.append(dist.all_reduce(extra, group=model.process_group, async_op=True)))
    loss.backward()
    return works


def fail_at_the_end_of_a_pass(model):
    def fail():
        raise ValueError("a callback of the job's")

    engine = torch.autograd.Variable._execution_engine
    loss = model(make_batch()).sum()
    # This one runs after all that were queued during the pass, and before any that those queue.
    loss.register_hook(lambda _: engine.queue_callback(lambda: engine.queue_callback(fail)))
    with contextlib.suppress(ValueError):
        loss.backward()


def every_style():
    start()
    with_a_hook = wrap("comm_hook")
    with_a_hook.register_comm_hook(with_a_hook.process_group, allreduce_hook)
    models = [
        wrap("plain"),
        wrap("static_graph", static_graph=True),
        wrap("checkpointed", PartlyCheckpointed()),
        with_a_hook,
    ]
    for model in models:
        take_steps(model)

    with_own_work = wrap("own_work")
    _works = keep_a_work(with_own_work)
    failing = wrap("failed_callback")
    fail_at_the_end_of_a_pass(failing)

    torch.cuda.synchronize()
    say("READY")
    wait_for_release()
