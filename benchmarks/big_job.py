"""A made-up job of any size: tensor 8 x pipeline 8 x data. One rank is stuck in its loader, and all wait because of it.

Its tensor peers wait for it, its pipeline's other stages for them, and the other replicas in an all-reduce.
"""

import functools

from flightrec.evidence.records import (
    Activity,
    Call,
    Capture,
    Channel,
    Frame,
    Group,
    Operands,
    Process,
    ProcessId,
    Ring,
    Stacks,
    ThreadStack,
    ThreadState,
)

TENSOR = STAGES = 8
REPLICA = TENSOR * STAGES
HISTORY = 128
STEP = 5000
TORCH = "/env/lib/python3.11/site-packages/torch"
# A step's calls, by channel. Those before 4 are the making of the groups, and 4 is the default group.
IN_TENSOR, IN_DATA, RECEIVES, SENDS = 5, 6, 7, 8
LAYERS = 28
PROGRAM = [RECEIVES, *[IN_TENSOR] * LAYERS, SENDS, IN_DATA]
MODEL = tuple(Frame("forward", f"/job/model/part_{n}.py", 10 + n, source="x = self.layer(x)") for n in range(36))
MAIN = (*MODEL, Frame("main", "/job/train.py", 88, source="loss = model(batch)"))
WAIT = ("pthread_cond_wait", "std::condition_variable::wait(std::unique_lock<std::mutex>&)", "c10d::Work::wait()")


def culprit_of(size):
    return size // REPLICA // 2 * REPLICA + 3


def capture(size):
    return Capture("timeout", "2026-01-01T00:00:00+00:00", 5.0, tuple(rank(number, size) for number in range(size)))


def rank(number, size, *, step=STEP, stuck=True, whole=True):
    """As a capture gives it, or if it is not `whole`, a heartbeat."""
    first, stage, shard = number // REPLICA * REPLICA, number // TENSOR % STAGES, number % TENSOR
    culprit, pid = culprit_of(size), 1000 + shard
    done = len(PROGRAM) if not stuck or first != culprit - 3 else 1 if stage else 11 if number == culprit else 12
    program = [channel for channel in PROGRAM if (channel, stage) not in ((RECEIVES, 0), (SENDS, STAGES - 1))]
    issued = tuple(program[: done - (stage == 0 and done < len(PROGRAM))])
    waits = stuck and number != culprit
    counts = {channel: step * program.count(channel) + issued.count(channel) for channel in PROGRAM}
    groups = [
        Group("0", "nccl", 0, ((0, size, 1),), "default_pg"),
        Group(f"t{number // TENSOR}", "nccl", 0, ((number - shard, number - shard + TENSOR, 1),)),
        Group(f"d{number % REPLICA}", "nccl", 0, ((number % REPLICA, size, REPLICA),)),
        Group(f"p{first + shard}", "nccl", 0, ((first + shard, first + REPLICA, TENSOR),)),
    ]

    def counter(group, entered, is_open=False):
        return Channel(group, "collective", entered, None, entered - is_open, 0.1, timeout_s=600.0)

    channels = (
        *(counter(Group(g.name.strip("0"), "setup", 0, g.members, g.description), 1) for g in groups),
        counter(groups[0], 3),
        *(counter(groups[at - 4], counts[at], waits and issued[-1] == at) for at in (IN_TENSOR, IN_DATA)),
        Channel(groups[3], "recv", counts[RECEIVES], first + (number - TENSOR) % REPLICA),
        Channel(groups[3], "send", counts[SENDS], first + (number + TENSOR) % REPLICA),
    )
    process_id = ProcessId(0, f"node{number // TENSOR:05}", pid, 1)
    moves = sum(counts.values())
    if not whole:
        return Process(process_id, "sleeping", rank=number, world_size=size, ring=Ring(channels, moves, 0.1))
    calls = _calls(tuple(program), issued, step)
    ages_s = tuple([5.0 + 0.01 * n + number * 1e-6 for n in range(len(calls), 0, -1)])
    python, native = _stacks(issued[-1] if waits else None)
    sampled = Stacks("py-spy", (ThreadStack(pid, "MainThread", frames=python),))
    others = [ThreadStack(10 * pid + n, f"worker {n}", frames=_worker(n % 4)) for n in range(10)]
    return Process(
        process_id,
        "sleeping",
        "python",
        number,
        size,
        ring=Ring(channels, moves, 0.1, calls=calls, stacks=_call_stacks(), threads=(pid,), ages_s=ages_s),
        threads=tuple(
            ThreadState(t.tid, t.name, "sleeping", "futex_wait", "futex") for t in (*sampled.threads, *others)
        ),
        activity=Activity(0.4, 0.0, 0),
        stacks=(sampled, sampled, sampled, Stacks("snapshot", (ThreadStack(pid, frames=native), *others), True)),
    )


def _inside(channel):
    op = {RECEIVES: "recv", SENDS: "send"}.get(channel, "all_reduce")
    return Frame(op, f"{TORCH}/distributed/distributed_c10d.py", 3000 + channel, source="work.wait()")


@functools.cache
def _calls(program, issued, step):
    calls, counts = [], {channel: (step - 5) * program.count(channel) for channel in program}
    for at, channel in (*[*enumerate(program)] * 5, *enumerate(issued)):
        counts[channel] += 1
        operands = Operands("bfloat16", 1, 0, ((4096, 1024 * channel),))
        stack = 4 + at % 8 if channel == IN_TENSOR else channel - IN_TENSOR
        op = _inside(channel).function
        calls.append(Call(channel, counts[channel], op, torch_seq=counts[channel], stack=stack, operands=operands))
    return tuple(calls[-HISTORY:])


@functools.cache
def _call_stacks():
    channels = (*range(IN_TENSOR, SENDS + 1), *[IN_TENSOR] * 8)
    return tuple((_inside(channel), Frame("layer", "/job/parallel.py", n), *MAIN) for n, channel in enumerate(channels))


@functools.cache
def _stacks(channel):
    python = (_inside(channel) if channel else Frame("load", "/job/data.py", 41, source="time.sleep(999)"), *MAIN)
    below = WAIT if channel else ("clock_nanosleep",)
    return python, (*(Frame(name, native=True, library=f"{TORCH}/lib/libtorch_cpu.so") for name in below), *python)


@functools.cache
def _worker(kind):
    names = (*WAIT[:2], *(f"pool_{kind}::run<{n}>(std::vector<at::Tensor> const&)" for n in range(8)), "clone")
    return tuple(Frame(name, native=True, library=f"{TORCH}/lib/libtorch_cpu.so") for name in names)
