"""`collect --pid`, on jobs that were not started under flightrec."""

import json
import re

import pytest
from harness import EXAMPLES, assert_refused, culprits, line_of, torchrun, waiters


def collect(lab, pid):
    result = lab.flightrec("collect", "--pid", pid, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.long
def test_a_launchers_pid_gives_the_culprit_and_a_ranks_gives_its_own_view(lab):
    script = EXAMPLES / "http_reply.py"
    job = lab.start(torchrun(script, ranks=3))
    job.prints("fault at step")
    [culprit_pid, *_] = re.findall(r"\(pid (\d+)\)", job.stdout)

    whole = collect(lab, job.process.pid)
    alone = collect(lab, culprit_pid)

    assert whole["kind"] == "hang"
    assert whole["cause"] == "blocked-on-socket"
    assert culprits(whole) == {2: line_of(script, "the fault")}
    assert waiters(whole) == {("all_gather", 0, 1)}
    assert alone["culprits"] == []
    assert alone["kind"] == "unknown"
    assert "Ranks 0-1 were not seen" in alone["next_steps"][0]
    assert job.process.poll() is None


@pytest.mark.long
def test_a_healthy_job_is_not_blamed_and_ranks_with_no_number_are_named_by_pid(lab):
    body = """
        while True:
            votes_to_hang = torch.tensor([float(os.path.exists("hang"))])
            dist.all_reduce(votes_to_hang)
            if votes_to_hang:
                break
        if rank == 1:
            say("fault fired")
            time.sleep(600)  # the fault
        dist.barrier()
    """
    job = lab.start(lab.ranks(3, body))
    job.prints(" is pid ", times=3)
    healthy = collect(lab, job.process.pid)
    job.release("hang")
    job.prints("fault fired")

    [culprit] = collect(lab, job.process.pid)["culprits"]

    assert healthy["kind"] == "healthy"
    assert healthy["culprits"] == []
    assert culprit["rank"] is None
    assert culprit["pid"] == job.pid_of_rank(1)
    assert culprit["site"]["line"] == lab.line("the fault")


def test_a_pid_that_is_not_there_is_refused(lab):
    result = lab.flightrec("collect", "--pid", 2**31 - 2)

    assert_refused(result, "there is no process")


def test_ranks_that_wait_on_a_future_or_poll_are_not_blamed(lab):
    body = """
        if rank == 3:
            say("fault fired")
            time.sleep(600)
        work = dist.all_reduce(torch.ones(1), async_op=True)
        say("entered")
        while rank == 0 and not work.is_completed():
            time.sleep(0.01)
        work.get_future().wait()
    """
    job = lab.start(lab.ranks(4, body))
    job.prints("entered", times=3)

    verdict = collect(lab, job.process.pid)

    assert [culprit["pid"] for culprit in verdict["culprits"]] == [job.pid_of_rank(3)]
