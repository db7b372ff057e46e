"""Times a snapshot of 8 real ranks beside gdb on each in turn, and the longest that a healthy rank is paused."""

import json
import subprocess
import tempfile
import time
from pathlib import Path

from figures import show, spread
from jobs import FLIGHTREC, ranks, running, wait_for

from flightrec.agent import take_snapshots

RANKS = 8
HEALTHY_CAPTURES = 10
COMPARISONS = 3

# A thread that only sleeps sees how long it is kept from waking. The main one steps until it is told to hang.
BODY = """
def watch():
    longest = 0.0
    last = time.monotonic()
    while not os.path.exists("hang"):
        time.sleep(0.002)
        now = time.monotonic()
        longest = max(longest, now - last)
        if not os.path.exists("watch"):
            longest = 0.0
        last = now
    write(f"gap-{rank}", longest)

threading.Thread(target=watch).start()
write(f"pid-{rank}", os.getpid())
while rank != 0 or not os.path.exists("hang"):
    dist.barrier()
    time.sleep(0.05)
time.sleep(9999)
"""


def seconds_for(function, *arguments):
    started = time.monotonic()
    function(*arguments)
    return time.monotonic() - started


def snapshot_all(pids):
    for stacks in take_snapshots(pids).values():
        frames = []
        for thread in stacks.threads:
            assert thread.frames
            frames += thread.frames
        assert {frame.native for frame in frames} == {False, True}


def attach_gdb_to_each(pids):
    gdb = ["gdb", "-nx", "-batch", "-iex", "set debuginfod enabled off"]
    for pid in pids:
        command = [*gdb, "-p", str(pid), "-ex", "thread apply all bt"]
        result = subprocess.run(command, capture_output=True, check=True)
        assert b"#1 " in result.stdout


def collect_healthy_job(folder):
    command = [FLIGHTREC, "collect", "--out", "flightrec-out", "--json"]
    result = subprocess.run(command, cwd=folder, capture_output=True, check=True)
    assert json.loads(result.stdout)["kind"] == "healthy"


def main():
    print(f"Every thread of {RANKS} ranks")
    snapshot_times = []
    gdb_times = []
    with tempfile.TemporaryDirectory() as folder, running(ranks(RANKS, BODY), folder, "--timeout", "9999"):
        pids = [int(wait_for(folder, f"pid-{rank}")) for rank in range(RANKS)]
        Path(folder, "watch").touch()
        collect_times = [seconds_for(collect_healthy_job, folder) for _ in range(HEALTHY_CAPTURES)]
        Path(folder, "hang").touch()
        gaps_s = [float(wait_for(folder, f"gap-{rank}")) for rank in range(RANKS)]
        for _ in range(COMPARISONS):
            snapshot_times.append(seconds_for(snapshot_all, pids))
            gdb_times.append(seconds_for(attach_gdb_to_each, pids))

    speedups = [gdb_s / snapshot_s for snapshot_s, gdb_s in zip(snapshot_times, gdb_times, strict=True)]
    show("Python and native stacks (target 2 s)", spread(snapshot_times, " s"))
    show("gdb on each in turn", spread(gdb_times, " s", 1))
    show("times as fast (target 15)", spread(speedups, "x", 0))
    show("all of `flightrec collect` on the healthy job", spread(collect_times, " s"))
    show(f"the longest gap in any rank, in those {HEALTHY_CAPTURES} (target 100 ms)", f"{max(gaps_s) * 1000:.0f} ms")


if __name__ == "__main__":
    main()
