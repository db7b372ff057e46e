"""Seconds from a rank's fault to its death, on 4 ranks under torchrun."""

import re
import subprocess
import tempfile
import time

import psutil
from example_jobs import environment_on_loopback, torchrun, under_flightrec
from figures import show, spread

NAMES = ("native_race", "transport_fault", "worker_abort")
RUNS = 3
FAULT_LINE = re.compile(r"pid (?P<pid>\d+)\): fault")


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def measure(name):
    with tempfile.TemporaryDirectory() as out:
        command = under_flightrec(torchrun(name), "--out", out)
        with subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment_on_loopback(),
            text=True,
        ) as job:
            fault = FAULT_LINE.search(job.stdout.readline())
            started = time.monotonic()
            while is_alive(int(fault["pid"])):
                time.sleep(0.01)
            return time.monotonic() - started


def main():
    for name in NAMES:
        holds = [measure(name) for _ in range(RUNS)]
        show(name, spread(holds, " s"))


if __name__ == "__main__":
    main()
