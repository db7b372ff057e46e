"""Evidence outlasts flightrec's own errors, other runs, and a logout."""

import json
import os
import shutil
import sys

import pytest
from evidence_builder import laggard_among
from harness import FLIGHTREC, assert_refused, culprits, python, verdict_of, wait_until

from flightrec.analysis import pipeline
from flightrec.storage.retention import Retention
from flightrec.transport.rendezvous import STANDBY, Rendezvous

HANG = """
    while not os.path.exists("hang"):
        dist.barrier()
        if dist.get_rank() == 0 and os.path.exists("stop"):
            open("hang", "w").close()
        dist.barrier()
        time.sleep(0.02)
    if rank == 1:
        time.sleep(1000)  # the fault
    dist.barrier()
"""
# Python runs this at its start. It breaks one function in those of flightrec's own processes that import it.
BREAKER = """
    import os, sys
    if sys.orig_argv[1:3] == ["-m", "flightrec"] or "collect" in sys.orig_argv:
        import {module}
        def broken(*_, **__):
            open({fired!r}, "w").close()
            {how}
        {module}.{name} = broken
"""


def breaking(lab, function, how="raise ZeroDivisionError('a bug of ours')"):
    module, _, name = function.partition(":")
    code = BREAKER.format(module=f"flightrec.{module}", name=name, how=how, fired=str(lab.folder / "fired"))
    return {"PYTHONPATH": str(lab.write("breaker/sitecustomize.py", code).parent)}


@pytest.mark.parametrize(
    "function",
    [
        "analysis._analyze:_in_one_row",
        "reports._files:full_report",
        "reports._summary:conclusion",
        "agent.processes.watched:WatchedProcess.last_output",
        "agent.faults.details:FaultDetails.add",
        "agent._capture:Capturer.dying",
    ],
)
def test_a_crash_is_stored_whatever_part_of_ours_raises(lab, function):
    job = lab.run([sys.executable, lab.write("train.py", "import os; os.abort()")], env=breaking(lab, function))

    assert job.wait() == 134
    assert (lab.folder / "fired").exists()
    assert job.verdict()["kind"] == "crash"
    assert "flightrec: CRASH" in job.stderr
    assert "has died" not in job.stderr
    assert verdict_of(job.incidents()[0])["fault"]["signal"] == "SIGABRT"


def test_a_hang_is_stored_if_the_analysis_raises(lab):
    lab.write("hang", "")
    job = lab.run(lab.ranks(2, HANG), "--timeout", "2", env=breaking(lab, "analysis._analyze:_in_one_row"))

    assert job.verdict()["cause"] == "analysis-failed"
    assert culprits(verdict_of(job.incidents()[0])) == {1: lab.line("the fault")}


def test_collect_stores_an_outsiders_stacks_if_the_analysis_raises(lab):
    allow = "import ctypes; ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_ulong(-1), 0, 0, 0)"
    job = lab.start(python(f"{allow}; import time; print('ready', flush=True); time.sleep(999)"))
    job.prints("ready")

    result = lab.flightrec("collect", "--pid", job.process.pid, env=breaking(lab, "analysis._analyze:_in_one_row"))

    assert (result.returncode, job.verdict()["cause"]) == (0, "analysis-failed")
    assert verdict_of(job.incidents()[0])["kind"] == "hang"


def test_the_evidence_is_on_disk_if_the_collector_dies_in_the_analysis(lab):
    environment = breaking(lab, "analysis._analyze:_in_one_row", how="os._exit(9)")
    job = lab.run([sys.executable, lab.write("train.py", "raise KeyError")], "--hold", "3", env=environment)

    assert job.wait() == 1
    assert job.incidents() == []
    assert verdict_of(job.out)["fault"]["exception"] == "KeyError"


def test_a_rule_that_raises_costs_only_its_own_opinion(monkeypatch, analysis_errors):
    def broken_rule(scene):
        raise KeyError("a bug of ours")

    monkeypatch.setattr(pipeline, "_RULES", (broken_rule, *pipeline._RULES))
    verdict = pipeline.analyze(laggard_among(4), "confirmed")

    assert ([culprit.rank for culprit in verdict.culprits], verdict.confidence) == ([2], "low")
    assert "`broken_rule` failed" in verdict.evidence[0]
    assert isinstance(analysis_errors.pop(), KeyError)


def test_standard_error_on_a_hung_mount_holds_no_crash_back(lab):
    hung = breaking(lab, "agent.processes.watched:WatchedProcess.last_output", how="__import__('time').sleep(9999)")
    job = lab.run([sys.executable, lab.write("train.py", "raise KeyError")], "--hold", "9999", env=hung)

    assert job.wait() == 1
    assert (lab.folder / "fired").exists()
    assert culprits(job.verdict()) == {0: 1}
    assert "its output could not be read" in (job.incidents()[0] / "report.txt").read_text()


def test_a_run_removes_nothing_of_an_earlier_one(lab):
    for _ in range(4):
        job = lab.run(python("raise KeyError"), "--job", "nightly", "--max-incidents", "2")
        assert job.wait() == 1

    assert [verdict_of(folder)["kind"] for folder in job.incidents()] == ["crash"] * 4


def stored(folder, name, evidence_bytes=1000):
    incident = folder / name
    incident.mkdir()
    for file in ("verdict.json", "report.txt", "report.html", "incident.json"):
        (incident / file).write_text("x")
    (incident / "evidence-001.json").write_bytes(bytes(evidence_bytes))
    return incident


def test_captures_of_a_healthy_job_do_not_push_a_fault_out_and_every_verdict_stays(lab):
    retention = Retention(4, 1 << 20)
    for number, is_a_fault in enumerate((False, True, True, False, False), 1):
        retention.add(stored(lab.folder, f"incident-00{number}"), is_a_fault=is_a_fault)

    assert sorted(os.listdir(lab.folder)) == [*(f"incident-00{number}" for number in (1, 2, 3, 5)), "summary-004"]
    assert sorted(os.listdir(lab.folder / "summary-004")) == ["report.txt", "verdict.json"]
    assert_refused(lab.flightrec("analyze", "summary-004"), "--max-incidents", "report.txt")


def test_size_is_capped_and_pauses_go_first(tmp_path):
    retention = Retention(20, 4500)
    for number in (1, 2, 3, 4):
        retention.add(stored(tmp_path, f"incident-00{number}"), is_a_fault=True)
    (tmp_path / "incident-003").rename(tmp_path / "pause-003")

    assert retention.add(stored(tmp_path, "incident-005"), is_a_fault=True) == [tmp_path / "summary-003"]
    retention.add(stored(tmp_path, "incident-006", 9000), is_a_fault=True)
    assert sorted(os.listdir(tmp_path)) == ["incident-001", "incident-006", "summary-002", "summary-004", "summary-005"]


def test_the_draft_that_a_killed_run_left_outlasts_the_next_runs_board(tmp_path):
    board = Rendezvous(tmp_path)
    board.open()
    stored(board.path, STANDBY)

    board.close()

    assert os.listdir(tmp_path) == ["incident-001"]


@pytest.mark.parametrize("then", ["hang", "crash", "another agent"])
def test_recording_goes_on_after_a_logout_has_emptied_the_runtime_folder(lab, then):
    body = HANG.replace("time.sleep(1000)", "os.abort()") if then == "crash" else HANG
    job = lab.run(lab.ranks(2, body), "--timeout", "3", "--on-hang", "kill")
    job.prints("recording 2 of 2")
    runtime = job.runtime()
    before = set(os.listdir(runtime)) - {"tending"}

    # As systemd does. What is put back meanwhile may keep the folder itself from going.
    shutil.rmtree(runtime, ignore_errors=True)
    job.until(lambda: runtime.exists() and before <= set(os.listdir(runtime)), "the folder to be whole again")
    assert lab.flightrec("top", "--out", "flightrec-out").returncode == 0
    assert "warning" not in job.stderr
    if then == "another agent":
        job.daemon("agent").kill()
    job.release("stop")

    assert job.wait() == (6 if then == "crash" else 124)
    assert culprits(job.verdict()) == {1: lab.line("the fault")}
    wait_until(lambda: not runtime.exists(), "the folder to go with the job")


def in_a_container(lab, command):
    """As enroot makes one: a folder becomes the root, and some of the host's are mounted in it."""
    if not lab.isolated:
        pytest.skip("needs a mount namespace")
    script = """
        mkdir -p image/workspace image/submitted submitted && mount --bind image image || exit
        for name in $(ls /); do
            if [ -L /$name ]; then cp -P /$name image/; continue; fi
            if [ -d /$name ] && mkdir image/$name 2>/dev/null; then mount --rbind /$name image/$name; fi
        done
        mount --bind submitted image/submitted && exec chroot image sh -c 'cd /workspace && exec "$@"' sh "$@"
    """
    return ["sh", "-c", script, "sh", FLIGHTREC, "run", "--", *command]


def test_in_a_container_incidents_go_to_the_folder_that_the_job_was_submitted_from(lab):
    job = lab.start(in_a_container(lab, python("raise KeyError")), env={"SLURM_SUBMIT_DIR": "/submitted"})

    assert job.wait() == 1
    (verdict,) = lab.folder.glob("submitted/flightrec-out/*/incident-001/verdict.json")
    assert json.loads(verdict.read_text())["kind"] == "crash"
    assert "These files will go" not in job.stderr


def test_in_a_container_with_nothing_mounted_the_verdict_says_that_its_files_will_go(lab):
    job = lab.start(in_a_container(lab, python("raise KeyError")), env={"SLURM_SUBMIT_DIR": "/not-mounted"})

    assert job.wait() == 1
    assert "Report: /workspace/flightrec-out/" in job.stderr
    assert "These files will go when this container does" in job.stderr


def test_a_disk_with_room_for_the_evidence_alone_gets_the_evidence(lab):
    script = lab.write("train.py", "raise ValueError('no such shard')  # the fault")
    small_files = f"ulimit -f 12; {FLIGHTREC} run -- {sys.executable} {script}"
    job = lab.start(["sh", "-c", f"({small_files}) 2>&1 | cat"])
    job.wait()

    (incident,) = job.incidents()
    assert not (incident / "report.html").exists()
    assert "the evidence is saved, but not its reports" in job.stdout
    assert culprits(verdict_of(incident)) == {0: 1}
