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
from types import SimpleNamespace

import pytest
from harness import FLIGHTREC, assert_refused, python, wait_until
from prometheus_client.parser import text_string_to_metric_families

from flightrec.collector import notifier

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


def rows(lab):
    result = lab.flightrec("top", "--out", "flightrec-out")
    assert "\x1b" not in result.stdout
    return [re.split(r"  +", line.strip()) for line in result.stdout.splitlines() if re.match(r"[\d,-]+  ", line)]


def test_top_folds_equal_ranks_and_shows_who_is_behind(lab):
    job = lab.run(lab.ranks(3, LAGGARD), "--timeout", "600")
    job.prints("recording 3 of 3")
    job.until(lambda: [(row[0], row[2]) for row in rows(lab)] == [("0-2", "running")], "one row")
    job.release("lag")
    behind, waiting = job.until(lambda: len(found := rows(lab)) == 2 and found[0][2] == "behind" and found, "a lag")

    assert (behind[0], behind[5], behind[6]) == ("1", "1", "7")
    assert behind[7].endswith("[2J[red]")
    assert (waiting[0], waiting[2], waiting[3].split()[0], waiting[5]) == ("0,2", "waiting", "all_reduce", "0")

    ours, theirs = pty.openpty()
    top, screen = lab.start([FLIGHTREC, "top", "--out", "flightrec-out"], stdout=theirs), bytearray()

    def drawn_twice():
        screen.extend(os.read(ours, 1 << 16) if select.select([ours], [], [], 0)[0] else b"")
        return screen.count(b"Ctrl-C leaves") > 1

    top.until(drawn_twice, "two screens")
    top.process.send_signal(signal.SIGINT)
    assert top.wait() == 0
    job.release()
    assert (job.wait(), job.incidents()) == (0, [])
    os.close(ours), os.close(theirs)


def test_top_marks_a_straggler(lab):
    body = "while True:\n    time.sleep(0.1 if rank == 2 else 0)\n    dist.barrier()"
    job = lab.run(lab.ranks(3, body))

    found = job.until(lambda: [row for row in rows(lab) if "straggler" in row], "a straggler")
    assert [row[0] for row in found] == ["2"]


def test_top_without_a_job_says_so(lab):
    assert_refused(lab.flightrec("top", "--out", "flightrec-out"), "job")


def test_the_command_gets_the_incident_and_the_verdict_and_no_shell_reads_the_jobs_text(lab):
    command = 'cat > verdict; ls "$FLIGHTREC_INCIDENT" >> listing; echo told; exit 3'
    job = lab.run(python("raise ValueError('$(touch owned)`touch owned`')"), "--on-incident", command)

    assert job.wait() == 1
    assert "$(touch owned)" in json.loads((lab.folder / "verdict").read_text())["summary"]
    assert (lab.folder / "listing").read_text().split().count("report.html") == 1
    assert not (lab.folder / "owned").exists()
    assert job.stdout == ""
    assert all(words in job.stderr for words in ("told", "failed, with status 3"))


@pytest.mark.long
def test_the_command_runs_once_for_a_hang_and_not_for_a_pause(lab):
    flags = ("--on-incident", "echo $FLIGHTREC_INCIDENT >> calls")
    body = "dist.barrier()\nif rank == 1:\n    wait_for('go')\ndist.barrier()"
    paused = lab.run(lab.ranks(2, body), *flags)
    assert paused.verdict()["state"] == "provisional"
    paused.release()
    assert paused.wait() == 0
    assert not (lab.folder / "calls").exists()

    (lab.folder / "go").unlink()
    hung = lab.run(lab.ranks(2, body), *flags, "--timeout", "1", "--on-hang", "kill")
    assert hung.wait() == 124
    assert [Path(line) for line in (lab.folder / "calls").read_text().splitlines()] == hung.incidents()


def test_a_command_that_never_ends_is_ended_with_its_children(lab, monkeypatch, capfd):
    monkeypatch.setattr(notifier, "ON_INCIDENT_S", 1)
    os.mkfifo(lab.folder / "alive")
    alive = os.open(lab.folder / "alive", os.O_RDONLY | os.O_NONBLOCK)

    notifier.Notifier(SimpleNamespace(on_incident="sleep 999 > alive & wait", cwd=lab.folder))._run("", b"")

    assert "was ended after 1 s" in capfd.readouterr().err
    assert select.select([alive], [], [], 30)[0]  # Its last writer has gone.
    os.close(alive)


def scrape(port):
    with contextlib.suppress(OSError), contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as link:
        link.request("GET", "/metrics")
        families = text_string_to_metric_families(link.getresponse().read().decode())
        return {
            s.name.removeprefix("flightrec_") + s.labels.get("kind", ""): s.value for f in families for s in f.samples
        }
    return {}


def test_metrics_follow_the_job(lab):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    job = lab.run(lab.ranks(2, LAGGARD), "--metrics", f"127.0.0.1:{port}", "--timeout", "3", isolate=False)
    calls = job.until(lambda: scrape(port).get("calls"), "progress")
    job.until(lambda: scrape(port)["calls"] > calls, "more progress")
    job.release("lag")
    job.until(lambda: scrape(port)["incidents_totalhang"], "the incident")
    metrics = scrape(port)

    assert metrics["stalled_seconds"] >= 3
    assert [metrics[name] for name in ("step", "ranks", "agents_alive", "incidents_totalcrash")] == [7, 2, 1, 0]


def test_a_port_that_is_taken_costs_only_the_metrics(lab):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = ("--metrics", f"127.0.0.1:{taken.getsockname()[1]}")
        job = lab.run(python("raise ValueError"), *flags, isolate=False)
        assert job.wait() == 1

    assert "cannot serve metrics" in job.stderr
    assert job.verdict()["kind"] == "crash"


@pytest.mark.long
def test_the_first_and_the_newest_incidents_are_kept(lab):
    job = lab.run(lab.ranks(2, "while True:\n    dist.barrier()\n    time.sleep(0.02)"), "--max-incidents", "2")
    job.prints("recording 2 of 2")
    for _ in range(4):
        lab.collect()

    wait_until(lambda: [folder.name for folder in job.incidents()] == ["incident-001", "incident-004"], job.incidents)


def test_a_collector_that_stands_alone_has_a_command_and_metrics_of_its_own(lab):
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        address, port = f"127.0.0.1:{first.getsockname()[1]}", second.getsockname()[1]
    options = {"env": {"FLIGHTREC_SECRET": "a secret"}, "isolate": False}
    own = ["--on-incident", "cat > told", "--metrics", f"127.0.0.1:{port}"]
    collector = lab.start([FLIGHTREC, "collector", "--collector", address, *own], **options)
    collector.prints("waiting for a job")
    body = "dist.barrier(); wait_for('go'); assert rank == 0; dist.barrier()"
    job = lab.run(lab.ranks(2, body), "--collector", address, "--on-incident", "touch theirs", **options)

    job.until(lambda: scrape(port).get("ranks") == 2, "the metrics")
    job.release()

    assert (job.wait(), collector.wait()) == (1, 0)
    assert json.loads((lab.folder / "told").read_text())["kind"] == "crash"
    assert not (lab.folder / "theirs").exists()


def test_a_collector_that_stands_alone_tells_the_job_that_it_runs_no_command_of_the_jobs(lab):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    options = {"env": {"FLIGHTREC_SECRET": "a secret"}, "isolate": False}
    lab.start([FLIGHTREC, "collector", "--collector", address], **options).prints("waiting for a job")

    job = lab.run(["sleep", "999"], "--collector", address, "--on-incident", "true", **options)

    job.prints("give --on-incident to `flightrec collector`")
