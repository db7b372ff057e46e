"""A job behaves the same with the tap as without it, even when the tap fails."""

import sys

import pytest
from harness import python
from tapped_ranks import hooks_environment, record, ring_readers, without_set_up

pytestmark = pytest.mark.usefixtures("kernel")


def output_without_pids(job):
    assert job.wait() == 0, job.stderr
    return [line for line in job.stdout.splitlines() if "is pid" not in line]


def test_results_errors_lifetimes_and_compiled_graphs_are_the_same(lab):
    body = """
        import datetime, gc, weakref
        from torch._dynamo.utils import counters
        from torch.overrides import TorchFunctionMode

        def show(value):
            if rank == 0:
                say(value)

        x = torch.arange(4.0) + rank
        world = dist.group.WORLD
        dist.all_reduce(x, op=dist.ReduceOp.MAX)
        sparse = torch.eye(3).to_sparse()
        dist.all_reduce(sparse)
        show([x, sparse.to_dense(), type(dist.barrier(async_op=True)), threading.enumerate()[1:]])

        side = dist.new_group()
        for call in (
            lambda: dist.all_gather([torch.ones(3)] * 2, x),
            lambda: dist.all_reduce(x, op=dist.ReduceOp.BAND),
            lambda: world.allreduce([]),
            lambda: dist.send(torch.ones(4, 4).t(), 1 - rank),
            lambda: dist.all_reduce(torch.nested.nested_tensor([x, x[:2]]), group=side),
        ):
            try:
                call()
            except Exception as error:
                show([type(error), str(error)[:60]])

        class Spy(TorchFunctionMode):
            def __torch_function__(self, function, types, args=(), kwargs=None):
                show(function.__name__)
                return function(*args, **(kwargs or {}))
        with Spy():
            world.allreduce([x]).wait()

        def backend(graph, inputs):
            show(graph.code)
            return graph
        def step(t):
            t = t.sin()
            dist.all_reduce(t, async_op=True).wait()  # A graph break.
            dist.barrier()
            return t.cos()
        show([torch.compile(step, backend=backend)(x), dict(counters["frames"])])

        group = weakref.ref(side)
        dist.destroy_process_group(side)
        del side, call
        gc.collect()
        show(group())
        dist.barrier()
    """
    command = lab.ranks(2, body)
    bare = lab.start(command)
    recorded = lab.start(command, env=hooks_environment(lab))

    assert output_without_pids(recorded) == output_without_pids(bare)
    assert "NotImplementedError" in bare.stdout
    assert ".cos()" in bare.stdout
    ring = without_set_up(ring_readers(lab)[0].read())
    assert ring.channels[0].entered >= 6


@pytest.mark.parametrize("method", ["_groups.Groups.find", "_recorder.Recorder.settle", "_groups.Groups.created"])
def test_an_error_in_a_hook_turns_recording_off_with_one_warning(lab, method):
    module, _, attribute = method.partition(".")
    body = f"""
        sys.modules["_flightrec_hooks.{module}"].{attribute} = lambda *args, **kwargs: 1 / 0
        x = torch.ones(1)
        group = dist.new_group()
        for _ in range(3):
            dist.all_reduce(x, group=group)
        assert x == 8
    """
    job = lab.start(lab.ranks(2, body), env=hooks_environment(lab))

    assert job.wait() == 0
    (warning,) = job.stderr.splitlines()
    assert "recording is off" in warning
    assert "ZeroDivisionError" in warning
    assert [reader.read() for reader in ring_readers(lab)] == [None, None]


def test_a_ring_that_does_not_fit_is_a_warning(lab):
    command = ["prlimit", "--fsize=100000", *lab.ranks(2, "dist.barrier()")]
    job = lab.start(command, env=hooks_environment(lab))

    assert job.wait() == 0
    assert job.stderr.count("recording is off") == 1
    assert not list((lab.folder / "rings").glob("*ring*"))


def test_what_the_jobs_signal_handler_raises_inside_a_hook_reaches_the_job(lab):
    body = """
        def on_alarm(number, frame):
            raise TimeoutError
        signal.signal(signal.SIGALRM, on_alarm)
        sites = sys.modules["_flightrec_hooks._callsites"].CallSites
        intern = sites.intern
        sites.intern = lambda *args: signal.raise_signal(signal.SIGALRM)
        try:
            dist.all_reduce(torch.ones(1))
        except TimeoutError:
            sites.intern = intern
            dist.barrier()
    """
    (ring,) = record(lab, 1, body)

    assert [(call.op, call.seq) for call in ring.calls] == [("barrier", 1)]


def test_the_hooks_import_only_the_standard_library(lab):
    code = """
        import sys
        before = set(sys.modules)
        import _flightrec_hooks._tap
        print(*{name.partition(".")[0] for name in set(sys.modules) - before})
    """
    job = lab.start(python(code), env=hooks_environment(lab))

    assert job.wait() == 0
    imported = set(job.stdout.split())
    assert imported - sys.stdlib_module_names == {"_flightrec_hooks"}


NEAR_THE_RECURSION_LIMIT = """
    tensor = torch.ones(1)
    limit = sys.getrecursionlimit()
    def call_at(depth, collective):
        return call_at(depth - 1, collective) if depth else collective()
    for collective in (lambda: dist.all_reduce(tensor), lambda: dist.broadcast(tensor, 0), dist.barrier):
        for depth in range(limit, limit - 60, -1):
            try:
                call_at(depth, collective)
                say(f"fits at {depth}")
            except RecursionError:
                pass
    assert sys.getrecursionlimit() == limit
"""


def test_a_collective_fits_under_the_recursion_limit_wherever_it_would_without_the_tap(lab):
    bare = lab.start(lab.ranks(1, NEAR_THE_RECURSION_LIMIT))
    assert bare.wait() == 0, bare.stderr

    (ring,) = record(lab, 1, NEAR_THE_RECURSION_LIMIT)

    # The first line has the pid. Of the 180 calls, some must fit and some must not.
    fitting = bare.stdout.splitlines()[1:]
    assert 0 < len(fitting) < 180
    recorded = lab.jobs[-1]
    assert recorded.stdout.splitlines()[1:] == fitting
    assert ring.channels[0].entered >= len(fitting)
