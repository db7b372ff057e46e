"""Seconds from the timeout running out to the verdict on standard error, on 4 ranks under torchrun."""

import argparse
import subprocess
import tempfile
import time

from example_jobs import FAULT_FIRED, environment_on_loopback, torchrun, under_flightrec
from figures import show, spread

NAMES = ("http_reply", "gil_held", "stopped_rank", "ddp_backward", "two_laggards")
TIMEOUT_S = 5
VERDICT = "flightrec: HANG"


def first_seen(lines, phrases):
    """Reads the lines to their end, and returns the time at which each phrase first came."""
    times = {}
    for line in lines:
        for phrase in phrases:
            if phrase in line:
                times.setdefault(phrase, time.monotonic())
    return times


def measure(name):
    """Runs one example. The count starts at the fault, which is never later than the start of the waiting."""
    with tempfile.TemporaryDirectory() as out:
        command = under_flightrec(torchrun(name), "--out", out, "--timeout", str(TIMEOUT_S), "--on-hang", "kill")
        with subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment_on_loopback(),
            text=True,
        ) as job:
            times = first_seen(job.stdout, [FAULT_FIRED, VERDICT])
    return times[VERDICT] - times[FAULT_FIRED] - TIMEOUT_S


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    for name in NAMES:
        delays = [measure(name) for _ in range(options.runs)]
        show(name, spread(delays, " s"))


if __name__ == "__main__":
    main()
