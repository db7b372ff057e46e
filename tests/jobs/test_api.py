"""`step`, `phase`, `dump` and `analyze`, in real jobs."""

import json
import re

import pytest
from harness import FIXTURES, culprits, python

import flightrec


def seconds_without_progress(lab):
    """Returns the length of the pause that `flightrec top` shows, or 0 if it shows none."""
    top = lab.flightrec("top", "--out", "flightrec-out")
    heading, _, _ = top.stdout.partition("\n")
    match = re.search(r"nothing has moved for (\d+) s$", heading)
    return int(match[1]) if match else 0


def test_analyze_gives_what_the_command_prints(lab):
    path = FIXTURES / "format-1" / "hang"
    printed = json.loads(lab.flightrec("analyze", path, "--json").stdout)

    assert flightrec.analyze([path]) == printed
    assert flightrec.analyze(str(path)) == printed


def test_steps_count_as_progress_and_the_verdict_has_the_last(lab):
    body = """
        import flightrec
        dist.barrier()
        if rank == 1:
            for step in range(40):
                flightrec.step(step)
                time.sleep(0.1)
            wait_for("never")
        dist.barrier()
    """
    verdict = lab.run(lab.ranks(2, body), "--timeout", "2").verdict()

    assert verdict["step"] == 39
    assert verdict["culprits"][0]["step"] == 39
    assert "At step 39." in verdict["summary"]


@pytest.mark.long
def test_a_phase_has_its_own_limit_and_its_name_in_the_verdict(lab):
    body = """
        import flightrec
        dist.barrier()
        with flightrec.phase("checkpoint", timeout=600):
            if rank == 0:
                wait_for("go")
            dist.barrier()
        if rank == 1:
            with flightrec.phase("evaluation", timeout=2):
                time.sleep(999)  # here
        dist.barrier()
    """
    job = lab.run(lab.ranks(2, body), "--timeout", "1")
    job.until(lambda: 5 <= seconds_without_progress(lab) < 99, "a pause")
    assert job.incidents() == []
    job.release()
    verdict = job.verdict()

    assert culprits(verdict) == {1: lab.line("# here")}
    assert 'phase "evaluation"' in verdict["summary"]
    assert verdict["stalled_s"] >= 2


def test_a_phase_that_overruns_is_a_hang_though_nobody_waits(lab):
    body = """
        import flightrec
        dist.barrier()
        with flightrec.phase("load", timeout=1):
            time.sleep(999)
    """
    verdict = lab.run(lab.ranks(2, body)).verdict()

    assert verdict["cause"] == "phase-overran"
    assert verdict["state"] == "confirmed"
    assert verdict["culprits"] == []


@pytest.mark.long
def test_a_short_phase_does_not_cut_another_ranks_time_or_hide_a_hang(lab):
    body = """
        import flightrec
        def upload():
            with flightrec.phase("upload", timeout=0.5):
                while True:
                    with flightrec.phase("piece"):
                        time.sleep(0.1)
        dist.barrier()
        if rank == 0:
            threading.Thread(target=upload).start()
        else:
            time.sleep(999)  # here
        dist.barrier()
    """
    verdict = lab.run(lab.ranks(2, body), "--timeout", "6").verdict()

    assert culprits(verdict) == {1: lab.line("# here")}
    assert verdict["stalled_s"] >= 6


def test_a_phase_that_may_be_waiting_for_another_rank_is_not_blamed(lab):
    body = """
        import flightrec
        dist.barrier()
        if rank == 0:
            time.sleep(999)
        with flightrec.phase("wait for rank 0", timeout=1):
            wait_for("checkpoint")
    """
    verdict = lab.run(lab.ranks(2, body)).verdict()

    assert verdict["cause"] == "phase-overran"
    assert verdict["culprits"] == []


def test_a_job_of_one_process_has_steps_and_its_children_are_no_ranks(lab):
    code = """
        import flightrec, os, time
        if os.fork() == 0:
            flightrec.step(99)
            with flightrec.phase("child", timeout=600):
                time.sleep(999)
        flightrec.step(3)
        time.sleep(999)
    """
    last_line = 8
    job = lab.run(python(code), "--timeout", "2")
    verdict = job.verdict()

    assert verdict["step"] == 3
    assert culprits(verdict) == {0: last_line}
    assert job.stderr.count("counts only in a rank") == 1


@pytest.mark.long
def test_compiled_code_is_the_same_with_the_calls_in_it(lab):
    code = """
        import flightrec, torch
        graphs = []
        def keep_graph(graph, example_inputs):
            graphs.append(graph)
            return graph
        @torch.compile(fullgraph=True, backend=keep_graph)
        def double(x, number):
            flightrec.step(number)
            with flightrec.phase("double", timeout=5):
                return 2 * x
        assert all(double(torch.ones(1), number) == 2 for number in range(20))
        assert len(graphs) == 1
    """
    job = lab.run(python(code))

    assert job.wait() == 0, job.stderr


def test_dump_captures_the_job_and_lets_it_go_on(lab):
    body = """
        import flightrec
        if rank == 0:
            flightrec.dump()
        go = torch.zeros(1)
        while not go:
            go += os.path.exists("go")
            dist.all_reduce(go)
            time.sleep(0.02)
    """
    job = lab.run(lab.ranks(2, body))

    assert job.verdict()["kind"] == "healthy"
    job.release()
    assert job.wait() == 0
