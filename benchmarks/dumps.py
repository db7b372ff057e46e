"""Compares `flightrec analyze` with torch's own `torchfrtrace`, on the dumps of 1,024 ranks with 500 entries each."""

import contextlib
import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
from figures import show, spread
from jobs import environment

WORLD_SIZE = 1024
ENTRIES = 500
TENSOR_SIZE = 8
CULPRIT = 421
RUNS = 3
CALLS_PER_STEP = 5
SAMPLE_EVERY_S = 0.05
START_NS = 1_767_225_600_000_000_000
BIN = Path(sys.executable).parent
FRAMES = [{"name": f"function_{n}", "filename": f"/job/module_{n}.py", "line": 10 + n} for n in range(12)]


@dataclass
class Group:
    pg_id: int
    name: str
    description: str
    ranks: range
    enqueued: int = 0
    completed: int = 0


@dataclass
class Run:
    seconds: float
    peak_bytes: int  # Of the process and its children together.
    output: bytes


def groups_of(rank):
    """Returns the default group, the rank's tensor group, and its data group, which runs across those."""
    node, shard = divmod(rank, TENSOR_SIZE)
    first = node * TENSOR_SIZE
    nodes = WORLD_SIZE // TENSOR_SIZE
    return (
        Group(0, "0", "default_pg", range(WORLD_SIZE)),
        Group(1, str(1 + node), "tensor", range(first, first + TENSOR_SIZE)),
        Group(2, str(1 + nodes + shard), "data", range(shard, WORLD_SIZE, TENSOR_SIZE)),
    )


def make_entry(rank, number, group, *, is_open):
    created_ns = START_NS + number * 10_000_000 + rank * 137
    place_in_step = number % CALLS_PER_STEP
    width = 64 * (1 + place_in_step)
    return {
        "record_id": number,
        "pg_id": group.pg_id,
        "process_group": (group.name, group.description),
        "collective_seq_id": group.enqueued,
        "p2p_seq_id": 0,
        "op_id": group.enqueued,
        "profiling_name": "nccl:all_reduce",
        "time_created_ns": created_ns,
        "input_sizes": [[1024, width]],
        "input_dtypes": ["Float"],
        "output_sizes": [[1024, width]],
        "output_dtypes": ["Float"],
        "state": "scheduled" if is_open else "completed",
        "time_discovered_started_ns": None,
        "time_discovered_completed_ns": None if is_open else created_ns + 90_000,
        "retired": not is_open,
        "timeout_ms": 600_000,
        "is_p2p": False,
        "frames": FRAMES[place_in_step:],  # torch, too, pickles each frame once.
    }


def make_dump(rank):
    """Returns one rank's dump. The culprit misses the last call of its tensor group."""
    default, tensor, data = groups = groups_of(rank)
    issued = ENTRIES
    if rank == CULPRIT:
        issued -= 2
    elif CULPRIT in tensor.ranks:
        issued -= 1

    entries = []
    for number in range(issued):
        if number == 0:
            group = default
        elif number % CALLS_PER_STEP == CALLS_PER_STEP - 1:
            group = data
        else:
            group = tensor
        is_open = number == issued - 1 and rank != CULPRIT
        group.enqueued += 1
        if not is_open:
            group.completed += 1
        entries.append(make_entry(rank, number, group, is_open=is_open))

    config = {}
    status = {}
    for group in groups:
        config[group.name] = {"name": group.name, "desc": group.description, "ranks": str(list(group.ranks))}
        status[str(group.pg_id)] = {
            "last_enqueued_collective": group.enqueued,
            "last_started_collective": -1,
            "last_completed_collective": group.completed,
        }
    return {"version": "2.10", "pg_config": config, "pg_status": status, "entries": entries}


def write_dumps(folder):
    for rank in range(WORLD_SIZE):
        Path(folder, f"trace_{rank}").write_bytes(pickle.dumps(make_dump(rank), 2))


def measure(command):
    with tempfile.TemporaryFile() as file:
        started = time.monotonic()
        process = psutil.Popen(command, stdout=file, stderr=file, env=environment())
        peak_bytes = 0
        ended_pid = 0
        while not ended_pid:
            with contextlib.suppress(psutil.Error):
                resident = sum(member.memory_info().rss for member in (process, *process.children()))
                peak_bytes = max(peak_bytes, resident)
            time.sleep(SAMPLE_EVERY_S)
            ended_pid, status, usage = os.wait4(process.pid, os.WNOHANG)
        seconds = time.monotonic() - started
        file.seek(0)
        output = file.read()
    assert status == 0, output[-2000:]
    return Run(seconds, max(peak_bytes, usage.ru_maxrss << 10), output)


def show_runs(name, runs):
    seconds = spread([run.seconds for run in runs], " s")
    memory = spread([run.peak_bytes / 1e6 for run in runs], " MB", 0)
    show(name, f"{seconds}, {memory}")


def main():
    print(f"Flight Recorder dumps of {WORLD_SIZE} ranks x {ENTRIES} entries, made up")
    our_runs = []
    their_runs = []
    with tempfile.TemporaryDirectory() as folder:
        # Another process writes the dumps, because a child's peak of memory starts at its parent's.
        subprocess.run([sys.executable, __file__, folder], check=True)
        for _ in range(RUNS):
            run = measure([BIN / "flightrec", "analyze", "--json", folder])
            assert [culprit["rank"] for culprit in json.loads(run.output)["culprits"]] == [CULPRIT]
            our_runs.append(run)
            their_runs.append(measure([BIN / "torchfrtrace", "--prefix", "trace_", folder]))

    show_runs("flightrec analyze, which names the one rank", our_runs)
    show_runs("torchfrtrace", their_runs)
    pairs = list(zip(our_runs, their_runs, strict=True))
    show("times as fast (target 10)", spread([theirs.seconds / ours.seconds for ours, theirs in pairs], "x", 1))
    show("share of its memory (target 0.25)", spread([ours.peak_bytes / theirs.peak_bytes for ours, theirs in pairs]))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        write_dumps(sys.argv[1])
    else:
        main()
