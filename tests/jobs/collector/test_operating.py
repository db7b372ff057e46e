"""`top`, `--on-incident`, `--metrics`, and the caps on what a job stores."""

import contextlib
import http.client
import json
import os
import pty
import re
import select
import signal
import socket
from pathlib import Path
from typing import NamedTuple

import pytest
from harness import FLIGHTREC, assert_refused, python, wait_until
from prometheus_client.parser import text_string_to_metric_families

LAGGARD = """
import flightrec
while True:
    dist.barrier()
    stop = torch.tensor([float(os.path.exists("lag"))])
    dist.all_reduce(stop)
    if stop:
        break
    time.sleep(0.02)
flightrec.step(7)
if rank == 1:
    with flightrec.phase("\\x1b[2J[red]"):
        say("lagging")
        wait_for("go")
dist.all_reduce(torch.ones(1))
"""
STAND_ALONE = {"env": {"FLIGHTREC_SECRET": "a secret"}, "isolate": False}
ROW_START = re.compile(r"[\d,-]+  ")
BETWEEN_CELLS = re.compile(r"  +")
TOP_FOOTER = b"Ctrl-C leaves"


class Row(NamedTuple):
    """A row of `top`. Its empty cells are left out."""

    cells: list[str]

    @property
    def ranks(self):
        return self.cells[0]

    @property
    def state(self):
        return self.cells[2]

    @property
    def op(self):
        return self.cells[3].split()[0]

    @property
    def calls_behind(self):
        return self.cells[5]

    @property
    def step(self):
        return self.cells[6]

    @property
    def phase(self):
        return self.cells[7]


def read_top(lab):
    output = lab.flightrec("top", "--out", "flightrec-out").stdout
    assert "\x1b" not in output
    lines = [line.strip() for line in output.splitlines() if ROW_START.match(line)]
    return [Row(BETWEEN_CELLS.split(line)) for line in lines]


def find_free_ports(count):
    with contextlib.ExitStack() as servers:
        ports = []
        for _ in range(count):
            server = servers.enter_context(socket.create_server(("127.0.0.1", 0)))
            _, port = server.getsockname()
            ports.append(port)
        return ports


def scrape(port):
    """Returns each metric by its name and its `kind` label, or nothing if no server answers."""
    try:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("GET", "/metrics")
            text = connection.getresponse().read().decode()
    except OSError:
        return {}

    metrics = {}
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            name = sample.name.removeprefix("flightrec_")
            kind = sample.labels.get("kind")
            key = name if kind is None else f"{name}:{kind}"
            metrics[key] = sample.value
    return metrics


def assert_top_redraws_on_a_terminal_until_ctrl_c(lab):
    our_end, terminal = pty.openpty()
    top = lab.start([FLIGHTREC, "top", "--out", "flightrec-out"], stdout=terminal)
    screen = bytearray()

    def is_drawn_twice():
        readable, _, _ = select.select([our_end], [], [], 0)
        if readable:
            screen.extend(os.read(our_end, 1 << 16))
        return screen.count(TOP_FOOTER) > 1

    top.until(is_drawn_twice, "two screens")
    top.process.send_signal(signal.SIGINT)
    assert top.wait() == 0
    os.close(our_end)
    os.close(terminal)


def test_top_folds_equal_ranks_and_shows_who_is_behind(lab):
    def shows_one_row():
        states = [(row.ranks, row.state) for row in read_top(lab)]
        return states == [("0-2", "running")]

    def rows_with_a_lag():
        rows = read_top(lab)
        if len(rows) == 2 and rows[0].state == "behind":
            return rows
        return None

    job = lab.run(lab.ranks(3, LAGGARD), "--timeout", "600")
    job.prints("recording 3 of 3")
    job.until(shows_one_row, "one row")
    job.release("lag")
    behind, waiting = job.until(rows_with_a_lag, "a lag")

    assert behind.ranks == "1"
    assert behind.calls_behind == "1"
    assert behind.step == "7"
    assert behind.phase.endswith("[2J[red]")
    assert waiting.ranks == "0,2"
    assert waiting.state == "waiting"
    assert waiting.op == "all_reduce"
    assert waiting.calls_behind == "0"

    assert_top_redraws_on_a_terminal_until_ctrl_c(lab)
    job.release()
    assert job.wait() == 0
    assert job.incidents() == []


def test_top_marks_a_straggler(lab):
    def find_stragglers():
        return [row.ranks for row in read_top(lab) if "straggler" in row.cells]

    body = """
        while True:
            time.sleep(0.1 if rank == 2 else 0)
            dist.barrier()
    """
    job = lab.run(lab.ranks(3, body))

    assert job.until(find_stragglers, "a straggler") == ["2"]


def test_top_without_a_job_says_so(lab):
    assert_refused(lab.flightrec("top", "--out", "flightrec-out"), "job")


def test_the_command_gets_the_incident_and_the_verdict_and_no_shell_reads_the_jobs_text(lab):
    command = 'cat > verdict; ls "$FLIGHTREC_INCIDENT" >> listing; echo told; exit 3'
    job = lab.run(python("raise ValueError('$(touch owned)`touch owned`')"), "--on-incident", command)

    assert job.wait() == 1
    verdict = json.loads((lab.folder / "verdict").read_text())
    listing = (lab.folder / "listing").read_text().split()
    assert "$(touch owned)" in verdict["summary"]
    assert listing.count("report.html") == 1
    assert not (lab.folder / "owned").exists()
    assert job.stdout == ""
    assert "told" in job.stderr
    assert "failed, with status 3" in job.stderr


@pytest.mark.long
def test_the_command_runs_once_for_a_hang_and_not_for_a_pause(lab):
    flags = ("--on-incident", "echo $FLIGHTREC_INCIDENT >> calls")
    body = """
        dist.barrier()
        if rank == 1:
            wait_for("go")
        dist.barrier()
    """
    paused = lab.run(lab.ranks(2, body), *flags)
    assert paused.verdict()["state"] == "provisional"
    paused.release()
    assert paused.wait() == 0
    assert not (lab.folder / "calls").exists()

    (lab.folder / "go").unlink()
    hung = lab.run(lab.ranks(2, body), *flags, "--timeout", "1", "--on-hang", "kill")
    assert hung.wait() == 124
    calls = (lab.folder / "calls").read_text().splitlines()
    assert [Path(folder) for folder in calls] == hung.incidents()


def test_metrics_follow_the_job(lab):
    (port,) = find_free_ports(1)
    job = lab.run(lab.ranks(2, LAGGARD), "--metrics", f"127.0.0.1:{port}", "--timeout", "3", isolate=False)
    calls = job.until(lambda: scrape(port).get("calls"), "progress")
    job.until(lambda: scrape(port)["calls"] > calls, "more progress")
    job.release("lag")
    job.until(lambda: scrape(port)["incidents_total:hang"], "the incident")
    metrics = scrape(port)

    assert metrics["stalled_seconds"] >= 3
    assert metrics["step"] == 7
    assert metrics["ranks"] == 2
    assert metrics["agents_alive"] == 1
    assert metrics["incidents_total:crash"] == 0


def test_a_port_that_is_taken_costs_only_the_metrics(lab):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        _, port = taken.getsockname()
        job = lab.run(python("raise ValueError"), "--metrics", f"127.0.0.1:{port}", isolate=False)
        assert job.wait() == 1

    assert "cannot serve metrics" in job.stderr
    assert job.verdict()["kind"] == "crash"


@pytest.mark.long
def test_the_first_and_the_newest_incidents_are_kept(lab):
    body = """
        while True:
            dist.barrier()
            time.sleep(0.02)
    """
    job = lab.run(lab.ranks(2, body), "--max-incidents", "2")
    job.prints("recording 2 of 2")
    for _ in range(4):
        lab.collect()

    def incident_names():
        return [folder.name for folder in job.incidents()]

    wait_until(lambda: incident_names() == ["incident-001", "incident-004"], incident_names)


def start_stand_alone_collector(lab, address, *flags):
    collector = lab.start([FLIGHTREC, "collector", "--collector", address, *flags], **STAND_ALONE)
    collector.prints("waiting for a job")
    return collector


def test_a_collector_that_stands_alone_has_a_command_and_metrics_of_its_own(lab):
    collector_port, metrics_port = find_free_ports(2)
    address = f"127.0.0.1:{collector_port}"
    own_flags = ["--on-incident", "cat > told", "--metrics", f"127.0.0.1:{metrics_port}"]
    collector = start_stand_alone_collector(lab, address, *own_flags)
    body = """
        dist.barrier()
        wait_for("go")
        assert rank == 0
        dist.barrier()
    """
    job = lab.run(lab.ranks(2, body), "--collector", address, "--on-incident", "touch theirs", **STAND_ALONE)

    job.until(lambda: scrape(metrics_port).get("ranks") == 2, "the metrics")
    job.release()

    assert job.wait() == 1
    assert collector.wait() == 0
    verdict = json.loads((lab.folder / "told").read_text())
    assert verdict["kind"] == "crash"
    assert not (lab.folder / "theirs").exists()


def test_a_collector_that_stands_alone_tells_the_job_that_it_runs_no_command_of_the_jobs(lab):
    (port,) = find_free_ports(1)
    address = f"127.0.0.1:{port}"
    start_stand_alone_collector(lab, address)

    job = lab.run(["sleep", "999"], "--collector", address, "--on-incident", "true", **STAND_ALONE)

    job.prints("give --on-incident to `flightrec collector`")
