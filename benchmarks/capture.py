"""Every thread of 8 real ranks, beside gdb on each in turn, and the longest that a healthy rank is paused."""

import json
import subprocess
import tempfile
import time
from pathlib import Path

from figures import show, spread
from jobs import FLIGHTREC, ranks, running, wait_for

from flightrec.agent.stacks import snapshot as snapshot_module

RANKS = 8
# A thread that only sleeps sees how long it is kept from waking. The main one steps until it is told to hang.
BODY = """
def watch():
    longest, last = 0.0, time.monotonic()
    while not os.path.exists("hang"):
        time.sleep(0.002)
        now = time.monotonic()
        longest, last = max(longest, now - last) * os.path.exists("watch"), now
    write(f"gap-{rank}", longest)
threading.Thread(target=watch).start()
write(f"pid-{rank}", os.getpid())
while rank or not os.path.exists("hang"):
    dist.barrier()
    time.sleep(0.05)
time.sleep(9999)
"""


def timed(function, *arguments):
    started = time.monotonic()
    function(*arguments)
    return time.monotonic() - started


def snapshot(pids):
    for stacks in snapshot_module.take(pids).values():
        frames = [frame for thread in stacks.threads for frame in thread.frames]
        assert all(thread.frames for thread in stacks.threads)
        assert {frame.native for frame in frames} == {False, True}


def gdb(pids):
    for pid in pids:
        command = ["gdb", "-nx", "-batch", "-iex", "set debuginfod enabled off", "-p", str(pid)]
        assert (
            b"#1 " in subprocess.run([*command, "-ex", "thread apply all bt"], capture_output=True, check=True).stdout
        )


def collect(folder, kind):
    command = [FLIGHTREC, "collect", "--out", "flightrec-out", "--json"]
    assert json.loads(subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout)["kind"] == kind


def main():
    print(f"Every thread of {RANKS} ranks")
    with tempfile.TemporaryDirectory() as folder, running(ranks(RANKS, BODY), folder, "--timeout", "9999"):
        pids = [int(wait_for(folder, f"pid-{rank}")) for rank in range(RANKS)]
        Path(folder, "watch").touch()
        whole = [timed(collect, folder, "healthy") for _ in range(10)]
        Path(folder, "hang").touch()
        gap_s = max(float(wait_for(folder, f"gap-{rank}")) for rank in range(RANKS))
        pairs = [(timed(snapshot, pids), timed(gdb, pids)) for _ in range(3)]
    show("Python and native stacks (target 2 s)", spread([ours for ours, _ in pairs], " s"))
    show("gdb on each in turn", spread([theirs for _, theirs in pairs], " s", 1))
    show("times as fast (target 15)", spread([theirs / ours for ours, theirs in pairs], "x", 0))
    show("all of `flightrec collect` on the healthy job", spread(whole, " s"))
    show("the longest gap in any rank, in those 10 (target 100 ms)", f"{gap_s * 1e3:.0f} ms")


if __name__ == "__main__":
    main()
