"""Logs, dumps and reports in other tools' formats, made up for the tests, each with its right answer."""

# ruff: noqa: E501

import json
import pickle

STEPS = "".join(f"2026-03-01 10:0{n}:00 step {n}0 loss 1.{n}\n" for n in range(5))
NEXT_DAY = STEPS.replace("03-01", "03-02")
SITE = "/env/lib/python3.11/site-packages"


def watchdog(rank, seq=77, op="ALLREDUCE", sizes=(8, 8), *, local=None, guid="0(default_pg)", signed=True):
    local, prefix = (
        rank if local is None else local,
        f"[rank{rank}]:" * signed + "[E301 10:14:00.1 ProcessGroupNCCL.cpp:9]",
    )
    work = f"WorkNCCL(SeqNum={seq}, OpType={op}, NumelIn={sizes[0]}, NumelOut={sizes[1]}, Timeout(ms)=600000)"
    status = f"at work sequence id: {seq} PG status: last enqueued work: {seq}, last completed work: {seq - 1}"
    first = f"{prefix} [Rank {local}] Watchdog caught collective operation timeout: {work} ran for 6000{rank} milliseconds\n"
    return first + f"{prefix} [PG ID 1 PG GUID {guid} Rank {local}]  failure detected by watchdog {status}\n" * signed


def timeouts(ranks, **options):
    return "".join(watchdog(rank, **options) for rank in ranks)


def traceback(error, prefix="", line=12, inside=""):
    lines = ["Traceback (most recent call last):", '  File "/job/train.py", line 40, in <module>', "    main()"]
    lines += [f'  File "/job/train.py", line {line}, in main', "    step()"]
    lines += [f'  File "{SITE}/torch/distributed/distributed_c10d.py", line 9, in {inside}', "    work.wait()"] * bool(
        inside
    )
    return "".join(f"{prefix}{text}\n" for text in (*lines, error))


def torchrun_ends(size, failed, code, first=0):
    header = "W0301 10:14:01.000000 50 torch/distributed/elastic/multiprocessing/api.py:9]"
    text = "".join(f"{header} Sending process {100 + n} closing signal SIGTERM\n" for n in range(size) if n != failed)
    text += f"{header} failed (exitcode: {code}) local_rank: {failed} (pid: {100 + failed}) of binary: python\n"
    entry = f"  host      : gpu7\n  rank      : {first + failed} (local_rank: {failed})\n"
    return text + f"Root Cause (first observed failure):\n[0]:\n{entry}  exitcode  : {code} (pid: {100 + failed})\n"


def each(ranks, error, **options):
    return "".join(traceback(error, f"[rank{rank}]: ", **options) for rank in ranks)


def labelled(prefix, text):
    return "".join(prefix + line for line in text.splitlines(keepends=True))


GLOO_TIMEOUT = (
    "RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:81] Timed out waiting 5000ms for recv operation to complete"
)
GLOO_CLOSED = "RuntimeError: [gloo/transport/tcp/pair.cc:553] Connection closed by peer [198.18.0.2]:4000"
WORKER_ENDED = "RuntimeError: DataLoader worker (pid 5512) is killed by signal: Terminated."
CANCELLED = "slurmstepd: error: *** JOB 5 ON gpu1 CANCELLED AT 2026-03-01T{} DUE TO {} ***\n"
FAULTHANDLER = 'Fatal Python error: Segmentation fault\n\nCurrent thread 0x7f01 (most recent call first):\n  File "/job/train.py", line 7 in step\n'
STUCK = 'Timeout (0:01:00)!\nThread 0x7f01 (most recent call first):\n  File "{}", line 5 in {}\n  File "/job/train.py", line 9 in <module>\n'

# The kind, the culprits, a word that the verdict must have, and the log.
LOGS = {
    "silent rank, by the launcher's count": ("hang", [3], "#77", timeouts(range(3)) + torchrun_ends(4, 0, -6)),
    "one node's log of two": ("hang", [], "ranks 4-7", timeouts(range(4), op="ALLGATHER", sizes=(1, 8))),
    "two nodes' logs of three": ("hang", [], "ranks 8-11", timeouts(range(8), op="ALLGATHER", sizes=(1, 12))),
    "a paste with a gap": ("hang", [], "rank 1", watchdog(0) + "...\n" + timeouts([2, 3])),
    "a strided group": ("hang", [5], "#77", "".join(watchdog(1 + 4 * n, 77, "ALLGATHER", (1, 4), local=n, guid="9") for n in (0, 2, 3))),
    "a silent rank that waits elsewhere": ("hang", [6], '"seq": 5', timeouts([0, 1, 3, 4, 5, 7]) + watchdog(2, 5, local=0, guid="3") + "world_size=8\n"),
    "torch 2.1": ("hang", [2], "#77", timeouts([0, 1, 3], signed=False)),
    "torch 2.1, in several groups": ("hang", [], "which group", "world_size=8\n" + "".join(watchdog(r, local=r % 4, signed=False) for r in (0, 1, 3, 4, 5))),
    "torch 2.0": ("hang", [1], "broadcast", "".join(f"[E ProcessGroupNCCL.cpp:828] [Rank {r}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=4, OpType=BROADCAST, Timeout(ms)=1800000) ran for 180{r} milliseconds\n" for r in (0, 2, 3))),
    "another op": ("hang", [2], "broadcast", timeouts([0, 1, 3]) + watchdog(2, op="BROADCAST")),
    "another size": ("hang", [0], "of 9", timeouts([1, 2, 3]) + watchdog(0, sizes=(9, 9))),
    "one call short": ("hang", [1], "#75", timeouts([0, 2, 3]) + watchdog(1, 76)),
    "transfers": ("hang", [], "recv", "world_size=4\n" + timeouts([0, 1, 2], op="RECV")),
    "desync report": ("hang", [2], "#77", watchdog(0) + "\t - [0, 1, 3] joined but didn't finish collective #78 (count from 1)\n\t - [2] finished collective #77, but didn't join collective #78 (count from 1)\n"),
    "gloo timeouts": ("hang", [1], "Timed out", each([0], GLOO_TIMEOUT, inside="barrier") + each([2, 3], GLOO_CLOSED, inside="barrier") + torchrun_ends(4, 0, 1)),
    "monitored barrier": ("hang", [2], "monitored_barrier", each([0], "RuntimeError: [Rank 0]: Ranks 2 failed to pass monitoredBarrier in 5000 ms", inside="monitored_barrier") + torchrun_ends(4, 0, 1)),
    "store": ("hang", [], "3/4 clients joined", traceback("torch.distributed.DistStoreError: Timed out after 61 seconds waiting for clients. 3/4 clients joined.")),
    "no server": ("hang", [], "(head, 29500)", each([1, 2, 3], "torch.distributed.DistNetworkError: The client socket has timed out after 60000ms while trying to connect to (head, 29500).")),
    "echoes first": ("crash", [2], "ValueError", each([0, 1], GLOO_CLOSED, inside="barrier") + each([2], "ValueError: bad") + torchrun_ends(4, 0, 1)),
    "only echoes": ("crash", [], "cannot tell", each([0, 1], GLOO_CLOSED, inside="barrier")),
    "a chain": ("crash", [1], "KeyError", each([1], "KeyError: 'x'") + "\n[rank1]: During handling of the above exception, another exception occurred:\n\n" + each([1], "Abandoned: no data", line=14)),
    "a worker's error": ("crash", [1], "data.py", each([1], "ValueError: Caught ValueError in DataLoader worker process 0.") + '[rank1]: Original Traceback (most recent call last):\n[rank1]:   File "/job/data.py", line 3, in __getitem__\n[rank1]:     decode()\n[rank1]: ValueError: bad image\n'),
    "no prefix, second node": ("crash", [9], "IndexError", traceback("IndexError: out of range") + torchrun_ends(8, 1, 1, first=8)),
    "no prefix, all alike": ("crash", [], "alike", traceback("ImportError: no") * 4 + torchrun_ends(4, 2, 1)),
    "caught, and the job went on": ("healthy", [], "complete", traceback("OSError: try again") + STEPS + "Training complete\n"),
    "a restart that worked": ("healthy", [], "last of 2", each([1], "ValueError: bad") + torchrun_ends(2, 1, 1) + STEPS * 2 + "Training complete\n"),
    "no fault and no end": ("unknown", [], "step 40", STEPS),
    "segfault": ("crash", [2], "train.py", FAULTHANDLER + torchrun_ends(4, 2, -11)),
    "aborts after a segfault": ("crash", [2], "SIGSEGV", STEPS + torchrun_ends(4, 2, -11).replace("Root Cause", "  rank      : 1 (local_rank: 1)\n  exitcode  : -6 (pid: 101)\nRoot Cause")),
    "only torchrun's summary": ("crash", [], "whole log", torchrun_ends(4, 2, -6)),
    "an abort after some steps": ("crash", [2], "SIGABRT", STEPS + torchrun_ends(4, 2, -6)),
    "an error under a clean-up that times out": ("crash", [3], "KeyError", each([0, 1, 2], GLOO_TIMEOUT, inside="barrier") + each([3], "KeyError: 'x'") + "[rank3]: During handling of the above exception, another exception occurred:\n" + each([3], GLOO_TIMEOUT, inside="barrier")),
    "killed": ("crash", [3], "SIGKILL", each([0], GLOO_CLOSED, inside="barrier") + torchrun_ends(4, 3, -9)),
    "gloo aborts the receiver": ("crash", [], "SIGABRT", "terminate called after throwing an instance of 'gloo::EnforceNotMet'\n  what():  [enforce fail] op.preamble.length <= op.nbytes\n" + torchrun_ends(4, 1, -6)),
    "ecc": ("crash", [5], "Suspect the GPU", "[rank5]:[E301 ProcessGroupNCCL.cpp:9] [PG ID 0 PG GUID 0(default_pg) Rank 5] Process group watchdog thread terminated with exception: CUDA error: uncorrectable ECC error encountered\n" + timeouts([0, 1])),
    "the job's xid": ("crash", [1], "Xid 79", "rank 1 of 4 on gpu7, pid 4242\nNVRM: Xid (PCI:0000:3b:00): 79, pid=4242, GPU has fallen off the bus.\n" + timeouts([0, 2, 3])),
    "an old xid": ("hang", [], "Xid", "rank 1 of 4 on gpu7, pid 4242\nNVRM: Xid (PCI:0000:3b:00): 79, pid=77, GPU has fallen off the bus.\n" + timeouts(range(4))),
    "nccl warning": ("hang", [], "NET/IB", "gpu7:5:6 [0] transport/net_ib.cc:9 NCCL WARN NET/IB: Got completion from peer with status=12\n" + timeouts(range(4))),
    "mpirun": ("crash", [1], "gpu7", labelled("[1,1]<stderr>:", FAULTHANDLER) + "mpirun noticed that process rank 1 with PID 0 on node gpu7 exited on\nsignal 11 (Segmentation fault).\n"),
    "spawn": ("crash", [2], "ZeroDivisionError", traceback("torch.multiprocessing.spawn.ProcessRaisedException: ") + "\n-- Process 2 terminated with the following error:\n" + traceback("ZeroDivisionError: division by zero")),
    "deepspeed, cause unseen": ("crash", [], "SIGKILL", "[INFO] [launch.py:1:sigkill_handler] Killing subprocess 7\n[ERROR] [launch.py:2:sigkill_handler] ['python', '--local_rank=3'] exits with return code = -9\n"),
    "slurm oom": ("crash", [6], "out of memory", STEPS + "slurmstepd: error: Detected 1 oom_kill event in StepId=5.0.\nsrun: error: gpu2: task 6: Out Of Memory\n"),
    "node failure": ("crash", [], "gpu9", STEPS + "srun: error: Node failure on gpu9\n" + CANCELLED.format("10:05:00", "NODE FAILURE")),
    "time limit of a stuck job": ("hang", [], "TIME LIMIT", STEPS + CANCELLED.format("12:30:00", "TIME LIMIT")),
    "time limit in another zone": ("stopped", [], "zones", STEPS + CANCELLED.format("12:04:30", "TIME LIMIT")),
    "preempted": ("stopped", [], "PREEMPTION", STEPS + CANCELLED.format("10:04:30", "PREEMPTION")),
    "ray task": ("crash", [1], "KeyError", "- (ip=198.18.0.2, pid=31) world_rank=1, local_rank=1\n" + traceback("ray.exceptions.RayTaskError(KeyError): ray::Worker.train() (pid=31, ip=198.18.0.2)") + "  File \"/job/actor.py\", line 8, in train\n    batch['x']\nKeyError: 'x'\n"),
    "jax, some of the absent": ("hang", [3], "may not list", "XlaRuntimeError: DEADLINE_EXCEEDED: Barrier timed out. Id: sync. \\n# of tasks that reached the barrier: 6/8.\\nThe first task at the barrier: /job:jax_worker/replica:0/task:1. Some timed out task names:\\n/job:jax_worker/replica:0/task:3\\n\n"),
    "faulthandler's timer": ("hang", [2], "train.py", "".join(labelled(f"{r}: ", STUCK.format(*(("/usr/lib/python3.11/socket.py", "readinto") if r == 2 else (f"{SITE}/torch/distributed/distributed_c10d.py", "all_reduce")))) for r in range(4))),
    "gdb, at a crash": ("crash", [], "SIGSEGV in decode", 'Thread 1 "python" received signal SIGSEGV, Segmentation fault.\n(gdb) bt\n#0  0x00007f01 in decode (p=0x0) from /job/libimg.so\n--Type <RET> for more, q to quit, c to continue without paging--#1  0x00007f02 in main ()\n'),
    "a worker ended with its job": ("stopped", [], "PREEMPTION", STEPS + CANCELLED.format("10:04:30", "PREEMPTION") + each([2], WORKER_ENDED)),
    "a worker ended by itself": ("crash", [2], "Terminated", STEPS + each([2], WORKER_ENDED) + torchrun_ends(4, 2, 1)),
    "an echo of a stop": ("stopped", [], "PREEMPTION", STEPS + CANCELLED.format("10:04:30", "PREEMPTION") + each([2], GLOO_CLOSED, inside="barrier")),
    "a quiet restart": ("crash", [3], "last of 2", each([1], "ValueError: bad") + torchrun_ends(4, 1, 1) + each([3], "KeyError: 'x'") + torchrun_ends(4, 3, 1)),
    "a short second attempt": ("hang", [2], "last of 2", STEPS + each([1], "ValueError: bad") + torchrun_ends(4, 1, 1) + NEXT_DAY + timeouts([0, 1, 3])),
    "caught, under the job's own prefix": ("healthy", [], "complete", each([0], "OSError: try again") + STEPS + "Training complete\n"),
    "a peer that cannot be reached": ("crash", [], "cannot tell", each([1], "torch.distributed.DistBackendError: NCCL error: unhandled system error\n[rank1]: Last error:\n[rank1]: socketStartConnect: Connect to 198.18.0.2<5> failed : Software caused connection abort")),
    "ecc, and its echoes over nvlink": ("crash", [5], "ECC", each([4, 6], "RuntimeError: CUDA error: Invalid access of peer GPU memory over nvlink or a hardware error") + each([5], "RuntimeError: CUDA error: uncorrectable ECC error encountered")),
    "the rank that notices a mismatch": ("crash", [], "DDP expects", each([1], "RuntimeError: DDP expects same model across all ranks, but Rank 1 has 9 params, while rank 0 has inconsistent 0 params.")),
    "stuck watchdogs": ("hang", [], "got stuck", "".join(f"[rank{r}]:[F301 10:14:00.1 ProcessGroupNCCL.cpp:9] [PG ID 0 PG GUID 0(default_pg) Rank {r}] ProcessGroupNCCL's watchdog got stuck for 480 seconds\n" for r in (0, 1, 3)) + torchrun_ends(4, 0, -6)),
    "a pipeline": ("hang", [], "does not name the peers", watchdog(0, 40, "SEND") + timeouts([1, 2], seq=80, op="RECV") + watchdog(3, 40, "RECV")),
    "the store's barrier": ("hang", [1], "barrier", "".join(traceback(f"RuntimeError: Timed out initializing process group in store based barrier on rank: {r}, for key: store_based_barrier_key:1 (world_size=4, worker_count=3, timeout=0:30:00)", inside="init_process_group") for r in (0, 2, 3))),
    "jax, a lost heartbeat": ("crash", [2], "heartbeat", "0: F0301 10:09:00.1 41 client.h:80] UNAVAILABLE: The following tasks are unhealthy (stopped sending heartbeats):\n0: /job:jax_worker/replica:0/task:2\n0: Fatal Python error: Aborted\n"),
}  # fmt: skip

# The same for several files, by their names.
FOLDERS = {
    "errors apart from steps": ("crash", [2], {"a.err": traceback("KeyError: 'x'") + torchrun_ends(4, 2, 1), "a.out": STEPS}),
    "an ending apart from steps": ("hang", [], {"a.err": CANCELLED.format("12:30:00", "TIME LIMIT"), "a.out": STEPS}),
    "a file for each node": ("crash", [1], {"a": STEPS + traceback("KeyError: 'x'") + torchrun_ends(4, 1, 1), "b": STEPS + traceback(GLOO_CLOSED, inside="barrier") + torchrun_ends(4, 0, 1, first=4)}),
    "a file for each rank": ("hang", [3], {f"rank_{r}.log": STEPS + traceback(GLOO_TIMEOUT, inside="barrier") * (r != 3) for r in range(4)}),
    "a folder for each attempt": ("crash", [1], {"attempt_9/3/stderr.log": each([3], "KeyError: 'x'"), "attempt_10/1/stderr.log": each([1], "KeyError: 'x'")}),
    "two jobs": ("hang", [2], {"b": STEPS + each([1], "ValueError: bad") + torchrun_ends(4, 1, 1), "a": NEXT_DAY + timeouts([0, 1, 3])}),
    "steps in another time zone": ("crash", [1], {"a.err": each([1], "ValueError: bad") + torchrun_ends(4, 1, 1), "a.out": STEPS.replace(" 10:", " 18:")}),
}  # fmt: skip


def dump(size, last, done, *, only_pending=False, as_json=False, op="all_reduce"):
    """Of a rank that has entered up to `last` in the default group, and completed up to `done`."""
    entries = [
        {
            "pg_id": 0,
            "process_group": ("0", "default_pg"),
            "collective_seq_id": seq,
            "profiling_name": f"nccl:{op if seq == last else 'all_reduce'}",
            "input_sizes": [[4]],
            "state": "completed" if seq <= done else "scheduled",
            "retired": seq <= done,
            "frames": [] if as_json else [{"name": "step", "filename": "/job/train.py", "line": 7}],
        }
        for seq in range(done + 1 if only_pending else 1, last + 1)
    ]
    number = str if as_json else int
    content = {
        "version": "2.10",
        "pg_config": {"0": {"name": "0", "desc": "default_pg", "ranks": str(list(range(size)))}},
        "pg_status": {"0": {"last_enqueued_collective": number(last), "last_completed_collective": number(done)}},
        **({"entries": entries} if entries or not as_json else {}),
    }
    return json.dumps(content).encode() if as_json else pickle.dumps(content, 2)


def ras_json(counts, *, dead=(), first_pid=100):
    def rank(number):
        return {"rank": number, "host": "198.18.0.1", "pid": first_pid + number, "cuda_dev": number, "nvml_dev": number}

    communicator = {
        "hash": "0xa",
        "secondary_hash": "0xb:0xc",
        "size": len(counts),
        "ranks": [
            {**rank(n), "status": {}, "collective_counts": {"AllReduce": c}}
            for n, c in enumerate(counts)
            if n not in dead
        ],
        "missing_ranks": [{**rank(n), "status": {"unresponsive": True, "considered_dead": True}} for n in dead],
    }
    return json.dumps({"nccl_version": "2.29.1", "communicators": [communicator]}, indent=2) + "\n"


def ras_text(block, size=4):
    return f"""\
  Nodes  Processes         GPUs  Processes     GPUs
(total)   per node  per process    (total)  (total)
      1          4            1          4        4

Communicators... (0.00s)
Group     Comms     Nodes     Ranks     Ranks     Ranks    Status  Errors
    #  in group  per comm  per node  per comm  in group
    0         1         1         {size}         {size}         {size}   RUNNING  MISMATCH

{block}
"""


RAS_BEHIND = """\
#0-0 (27a079b828ff1a75) MISMATCH
  Communicator ranks have different AllReduce operation counts
  3 ranks have launched up to operation 9
  Rank 2 has launched up to operation 8 -- GPU 2 managed by process 102 on node 198.18.0.1
"""
RAS_STOPPED = """\
INCOMPLETE
  Missing communicator data from 1 job process
  Process 101 on node 198.18.0.1 managing GPU 1

#0-0 (cf264af53edbe986) INCOMPLETE
  Missing communicator data from 1 rank
  The missing rank: 1
"""
