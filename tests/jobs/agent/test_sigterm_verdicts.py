"""A job that gets SIGTERM keeps its grace period, and its verdict says whether it was stuck."""

import pytest
from crash_checks import final_verdict
from harness import EXAMPLES, culprits, line_of, torchrun

PY_SPY_RUNS_IN_A_SAMPLE = 6


def test_sigterm_leaves_a_progressing_job_its_grace_period_and_a_note(lab):
    script = lab.write(
        "train.py",
        """
        import os, signal, time, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        stop = torch.zeros(1)
        asked = []
        signal.signal(signal.SIGTERM, lambda *_: asked.append(1))
        print("training", flush=True)
        while not stop:
            stop += len(asked)
            dist.all_reduce(stop)
            time.sleep(0.01)
        print("saved", flush=True)
        os._exit(0)
        """,
    )
    job = lab.run(torchrun(script, ranks=2))
    job.prints("training", times=2)
    job.prints("recording 2 of 2")
    job.process.terminate()
    verdict = final_verdict(lab, job)

    assert verdict["kind"] == "stopped"
    assert verdict["culprits"] == []
    assert job.stdout.count("saved") == 2
    assert not any("stacks" in process for process in job.evidence()[0]["processes"])


@pytest.mark.long
def test_sigterm_to_a_stuck_job_gives_the_hang_from_the_latest_stacks(lab):
    script = EXAMPLES / "ddp_backward.py"
    job = lab.run(torchrun(script, ranks=2), "--timeout", "600")
    job.prints("fault at step")
    agent = job.daemon("agent")
    tool_pids = set()

    def sampled_twice():
        # Each run of py-spy lasts only milliseconds, so this looks many times over.
        for _ in range(50):
            tool_pids.update(child.pid for child in agent.children())
        # The collector has one sample before it asks for the next.
        return len(tool_pids) > PY_SPY_RUNS_IN_A_SAMPLE

    job.until(sampled_twice, "two samples")
    job.process.terminate()
    verdict = final_verdict(lab, job)

    assert verdict["kind"] == "hang"
    assert culprits(verdict) == {0: line_of(script, "# the fault")}
