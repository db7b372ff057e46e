"""Simulated: 16,384 ranks into the real collector, and the analysis alone up to 131,072."""

import json
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import big_job
import psutil
from figures import show, spread
from simulated_agents import Agents, start_collector

from flightrec.analysis.pipeline import analyze

SIZE = 16384
TIMEOUT_S = 20.0
WATCHED_S = 15.0


def collect(size):
    """The collector's share of a core while the job moves, its seconds from trigger to verdict, and its peak bytes."""
    with tempfile.TemporaryDirectory() as out, socket.create_server(("127.0.0.1", 0)) as free:
        port, agents = free.getsockname()[1], Agents(size, out, TIMEOUT_S)
        free.close()
        collector = start_collector(out, port, stderr=None if "-v" in sys.argv else subprocess.DEVNULL)
        try:
            agents.connect(port)
            agents.until(lambda: len(agents.greeted) == size // 8, 120)
            process, settled = psutil.Process(collector.pid), time.monotonic() + 4
            agents.until(lambda: time.monotonic() > settled, 60)
            started, cpu_s = time.monotonic(), sum(process.cpu_times()[:2])
            agents.until(lambda: time.monotonic() > started + WATCHED_S, 60)
            share = (sum(process.cpu_times()[:2]) - cpu_s) / (time.monotonic() - started)
            agents.stuck, path = True, Path(out, "big/incident-001/verdict.json")
            agents.until(path.exists, 180)
            verdict_s = time.monotonic() - agents.asked_at["stall"]
            assert [c["rank"] for c in json.loads(path.read_text())["culprits"]] == [big_job.culprit_of(size)]
            peak = Path(f"/proc/{collector.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
            return share, verdict_s, int(peak) << 10, open_page(path.with_name("report.html"))
        finally:
            collector.kill()
            collector.wait()
            agents.close()


def open_page(path):
    """Its bytes, and the seconds until Chromium has laid it out."""
    sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
    import browser

    if not browser.is_installed():
        return path.stat().st_size, float("nan")
    with browser.chromium() as driver:
        started = time.monotonic()
        driver.get(path.as_uri())
        driver.execute_script("return document.body.offsetHeight")
        return path.stat().st_size, time.monotonic() - started


def analysis_s(size):
    capture, times = big_job.capture(size), []
    for _ in range(3):
        started = time.monotonic()
        assert [c.rank for c in analyze(capture, "confirmed").culprits] == [big_job.culprit_of(size)]
        times.append(time.monotonic() - started)
    return times


def main():
    print(f"{SIZE} ranks on {SIZE // 8} simulated agents")
    shares, verdicts_s, peaks, pages = zip(*(collect(SIZE) for _ in range(3)), strict=True)
    show("the collector on heartbeats, in cores (target 0.5)", spread(shares))
    show("trigger to verdict (target 10 s)", spread(verdicts_s, " s", 1))
    show("the collector's peak (target 2,000 MB)", spread([peak / 1e6 for peak in peaks], " MB", 0))
    show(f"report.html, of {pages[0][0] / 1e6:.2f} MB, opens in (target 2 s)", spread([s for _, s in pages], " s"))
    print("The analysis alone, simulated (target 30 s, and linear)")
    for size in (8192, 32768, 131072):
        times = analysis_s(size)
        show(f"{size} ranks", f"{spread(times, ' s')}, {min(times) / size * 1e6:.0f} µs a rank")


if __name__ == "__main__":
    main()
