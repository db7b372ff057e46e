"""The hooks in real ranks, with no daemon: what they record, and that the job cannot tell."""

import sys

import pytest
from harness import ROOT, python
from msgspec.structs import replace

from flightrec.agent.processes.ring import RingReader
from flightrec.hooks import _layout as layout
from flightrec.hooks._names import RUNTIME_VARIABLE

pytestmark = pytest.mark.usefixtures("kernel")


def hooked(lab):
    (lab.folder / "rings").mkdir(exist_ok=True)
    return {"PYTHONPATH": str(ROOT / "hooks" / "boot"), RUNTIME_VARIABLE: str(lab.folder / "rings")}


def readers(lab):
    found = [RingReader(path) for path in (lab.folder / "rings").glob("*.ring")]
    return sorted(found, key=lambda reader: reader.header()[layout.H_RANK])


def record(lab, count, body):
    job = lab.start(lab.ranks(count, body), env=hooked(lab))
    assert job.wait() == 0, job.stderr
    assert "flightrec" not in job.stderr
    kernel = layout.NATIVE_KERNEL if lab.cache.exists() else layout.PYTHON_KERNEL
    assert {reader.header()[layout.H_TAPPED] for reader in readers(lab)} == {kernel}
    return [without_set_up(reader.read(history=True)) for reader in readers(lab)]


def without_set_up(ring):
    kept = [index for index, channel in enumerate(ring.channels) if channel.group.backend != "setup"]
    calls = tuple(replace(call, channel=kept.index(call.channel)) for call in ring.calls if call.channel in kept)
    return replace(ring, channels=tuple(ring.channels[index] for index in kept), calls=calls)


def ops_by_line(lab, ring):
    """{the comment on the line of train.py that issued them: ops}."""
    lines, found = (lab.folder / "train.py").read_text().splitlines(), {}
    for call in ring.calls:
        frame = next(frame for frame in ring.stack_of(call) if frame.function == "body")
        found.setdefault(lines[frame.line - 1].partition("# ")[2], []).append(call.op)
    return found


def test_every_op_is_recorded_with_its_operands_and_line(lab):
    body = """
        x, many = torch.ones(2, 3), lambda: [torch.ones(2, 3) for _ in range(2)]
        dist.all_reduce(x)  # all_reduce
        dist.group.WORLD.allreduce([x]).wait()  # all_reduce
        dist.all_reduce_coalesced(many())  # all_reduce
        dist.broadcast(x.half(), 1)  # broadcast
        dist.reduce(x, 0)  # reduce
        dist.all_gather(many(), x)  # all_gather
        dist.all_gather_into_tensor(torch.ones(4, 3), x)  # all_gather
        dist.gather(x, many() if rank == 0 else None, 0)  # gather
        dist.scatter(x, many() if rank == 1 else None, 1)  # scatter
        dist.reduce_scatter(x, many())  # reduce_scatter
        dist.reduce_scatter_tensor(x, torch.ones(4, 3))  # reduce_scatter
        dist.all_to_all_single(torch.ones(2 + 2 * rank), torch.ones(3), [1 + rank] * 2, [1, 2])  # all_to_all
        dist.monitored_barrier()  # monitored_barrier
        with torch.inference_mode():
            dist.barrier()  # barrier
    """
    for ring in record(lab, 2, body):
        assert all(set(ops) == {comment} for comment, ops in ops_by_line(lab, ring).items())
        assert [call.seq for call in ring.calls] == list(range(1, 15))
        calls = {call.op: call for call in ring.calls}
        assert (calls["broadcast"].root, calls["broadcast"].operands.dtype) == (1, "float16")
        assert calls["all_gather"].operands.input_shapes == ((2, 3),)
        assert calls["all_gather"].operands.output_shapes == ((4, 3),)
        assert calls["all_to_all"].operands.input_splits == (1, 2)
        assert calls["barrier"].torch_seq > calls["barrier"].seq
        assert [call.asynchronous for call in ring.calls[:2]] == [False, True]


@pytest.mark.long
def test_ddp_fsdp2_functional_and_compiled_collectives_are_seen(lab):
    body = """
        import torch.distributed._functional_collectives as functional
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard
        x, world = torch.ones(2, 4), dist.group.WORLD
        ddp = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
        ddp(x).sum().backward()  # ddp
        sharded = fully_shard(torch.nn.Linear(4, 4), mesh=init_device_mesh("cpu", (2,)))
        sharded(x).sum().backward()  # fsdp
        functional.all_reduce(x, "sum", world).wait()  # functional
        compiled = torch.compile(lambda t: functional.all_reduce(t + 1, "sum", world) * 2, fullgraph=True)
        assert compiled(x).sum() == 64  # compiled
    """
    ops = ops_by_line(lab, record(lab, 2, body)[0])

    assert ops["ddp"] == ops["functional"] == ops["compiled"] == ["all_reduce"]
    assert set(ops["fsdp"]) == {"all_gather", "reduce_scatter"}


def test_transfers_are_counted_per_pair_in_global_ranks(lab):
    body = """
        group = dist.new_group([1, 2])
        x = torch.ones(1)
        if rank:
            other = 3 - rank
            ops = [dist.P2POp(op, x.clone(), other, group) for op in (dist.isend, dist.irecv)]
            for work in dist.batch_isend_irecv(ops):
                work.wait()
            dist.send(x, 2, group, tag=7) if rank == 1 else dist.recv(x, group=group, tag=7)
        dist.barrier()
    """
    _, sender, receiver = record(lab, 3, body)

    def counts(ring):
        return {(c.kind, c.peer): c.entered for c in ring.channels if [*c.group.ranks()] == [1, 2]}

    assert counts(sender) == {("collective", None): 0, ("send", 2): 2, ("recv", 2): 1}
    assert counts(receiver) == {("collective", None): 0, ("send", 1): 1, ("recv", 1): 1, ("recv", None): 1}
    assert sender.calls[2].tag == 7


def test_a_group_made_again_is_a_new_generation_and_equal_on_every_rank(lab):
    body = """
        dist.barrier()
        dist.destroy_process_group()
        dist.init_process_group("gloo", store + "-again", rank=rank, world_size=2)
        dist.barrier()
        dist.barrier()
    """
    first, second = record(lab, 2, body)

    assert [(c.group.label, c.group.generation, c.entered) for c in first.channels] == [
        ("default", 0, 1),
        ("default", 1, 2),
    ]
    assert [c.group for c in first.channels] == [c.group for c in second.channels]


def test_entered_and_completed_are_told_apart(lab):
    body = """
        side = dist.new_group()
        dist.barrier(group=side)
        dist.all_reduce(torch.ones(1))
        if rank == 1:
            wait_for("go")
        dist.all_reduce(torch.ones(1), async_op=True)
        wait_for("end")
    """
    job = lab.start(lab.ranks(2, body), env=hooked(lab))
    job.prints("is pid", times=2)

    def counters():
        return [[(c.entered, c.completed) for c in without_set_up(reader.read()).channels] for reader in readers(lab)]

    job.until(lambda: counters() == [[(2, 1), (1, 1)], [(1, 1), (1, 1)]], "one open collective")
    job.release()
    job.until(lambda: counters() == [[(2, 2), (1, 1)]] * 2, "its completion")


def test_the_ring_wraps_and_threads_do_not_tear_it(lab):
    body = """
        def work(group):
            for _ in range(1500):
                dist.all_reduce(torch.ones(1), group=group)
        threads = [threading.Thread(target=work, args=(dist.new_group(),)) for _ in range(3)]
        sys.setswitchinterval(1e-5)
        [thread.start() for thread in threads], [thread.join() for thread in threads]
    """
    (ring,) = record(lab, 1, body)

    assert [channel.entered for channel in ring.channels] == [0, 1500, 1500, 1500]
    assert ring.moves >= 4500
    assert len({call.stack for call in ring.calls}) == 1
    assert len({(call.channel, call.seq) for call in ring.calls}) == len(ring.calls) >= 512


def test_a_new_group_at_a_dead_ones_address_is_another(lab):
    body = """
        addresses = []
        for _ in range(12):
            group = dist.ProcessGroup(dist.HashStore(), 0, 1)
            backend = dist.ProcessGroupGloo(dist.HashStore(), 0, 1)
            group._register_backend(torch.device("cpu"), dist.ProcessGroup.BackendType.GLOO, backend)
            group.allreduce([torch.ones(1)]).wait()
            addresses.append(group._id())
            del group, backend
        assert len(set(addresses)) < 12
    """
    (ring,) = record(lab, 1, body)

    assert [channel.entered for channel in ring.channels] == [0] + [1] * 12


@pytest.mark.long
def test_code_that_is_generated_without_end_keeps_its_own_lines(lab):
    body = """
        x = torch.ones(1)
        for number in range(4200):
            exec(compile("dist.all_reduce(x)", f"made-{number}.py", "exec"))
    """
    (ring,) = record(lab, 1, body)

    assert [ring.stack_of(call)[2].file for call in ring.calls[-200:]] == [f"made-{n}.py" for n in range(4000, 4200)]


def test_a_forked_child_does_not_write_its_parents_ring(lab):
    body = """
        dist.barrier()
        if os.fork() == 0:
            dist.all_reduce(torch.ones(1), async_op=True)
            os._exit(0)
        assert os.wait()[1] == 0
    """
    (ring,) = record(lab, 1, body)

    assert [call.op for call in ring.calls] == ["barrier"]


def test_calls_that_reach_no_peer_are_not_counted(lab):
    body = """
        try:
            dist.all_gather([torch.ones(3)], torch.ones(4))
        except RuntimeError:
            dist.all_reduce(torch.ones(1, device="meta"))
            dist.barrier()
    """
    (ring,) = record(lab, 1, body)

    assert [(call.op, call.seq) for call in ring.calls] == [("barrier", 1)]


def test_results_errors_lifetimes_and_compiled_graphs_are_the_same(lab):
    body = """
        import datetime, gc, weakref
        from torch._dynamo.utils import counters
        from torch.overrides import TorchFunctionMode
        show = say if rank == 0 else lambda text: None
        x, world = torch.arange(4.0) + rank, dist.group.WORLD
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
    bare, recorded = lab.start(command), lab.start(command, env=hooked(lab))

    def output(job):
        assert job.wait() == 0, job.stderr
        return [line for line in job.stdout.splitlines() if "is pid" not in line]

    assert output(recorded) == output(bare)
    assert "NotImplementedError" in bare.stdout
    assert ".cos()" in bare.stdout
    assert without_set_up(readers(lab)[0].read()).channels[0].entered >= 6


@pytest.mark.parametrize("method", ["_groups.Groups.find", "_recorder.Recorder.settle", "_groups.Groups.created"])
def test_an_error_in_a_hook_turns_recording_off_with_one_warning(lab, method):
    module, _, attribute = method.partition(".")
    body = f"""
        sys.modules["_flightrec_hooks.{module}"].{attribute} = lambda *args, **kwargs: 1 / 0
        x, group = torch.ones(1), dist.new_group()
        for _ in range(3):
            dist.all_reduce(x, group=group)
        assert x == 8
    """
    job = lab.start(lab.ranks(2, body), env=hooked(lab))

    assert job.wait() == 0
    (warning,) = job.stderr.splitlines()
    assert "recording is off" in warning
    assert "ZeroDivisionError" in warning
    assert [reader.read() for reader in readers(lab)] == [None, None]


def test_a_ring_that_does_not_fit_is_a_warning(lab):
    command = ["prlimit", "--fsize=100000", *lab.ranks(2, "dist.barrier()")]
    job = lab.start(command, env=hooked(lab))

    assert job.wait() == 0
    assert job.stderr.count("recording is off") == 1
    assert not list((lab.folder / "rings").glob("*ring*"))


def test_what_the_jobs_signal_handler_raises_inside_a_hook_reaches_the_job(lab):
    body = """
        def on_alarm(number, frame):
            raise TimeoutError
        signal.signal(signal.SIGALRM, on_alarm)
        sites = sys.modules["_flightrec_hooks._callsites"].CallSites
        intern, sites.intern = sites.intern, lambda *args: signal.raise_signal(signal.SIGALRM)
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
    job = lab.start(python(code), env=hooked(lab))

    assert job.wait() == 0
    assert set(job.stdout.split()) - sys.stdlib_module_names == {"_flightrec_hooks"}


DEEPEST = """
    tensor, limit = torch.ones(1), sys.getrecursionlimit()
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
    bare = lab.start(lab.ranks(1, DEEPEST))
    assert bare.wait() == 0, bare.stderr

    (ring,) = record(lab, 1, DEEPEST)

    fitting = bare.stdout.splitlines()[1:]
    assert 0 < len(fitting) < 180
    assert lab.jobs[-1].stdout.splitlines()[1:] == fitting
    assert ring.channels[0].entered >= len(fitting)
