"""A rank that dies with no chance to report is still named, with how it ended."""

import json

import pytest
from crash_checks import final_verdict, followers, steps_with_fault
from harness import FLIGHTREC, culprits


@pytest.mark.parametrize(
    ("fault", "cause", "field", "value"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", "killed", "signal", "SIGKILL"),
        ("os.kill(os.getpid(), signal.SIGTERM); time.sleep(9)", "killed", "signal", "SIGTERM"),
        ("os._exit(9)", "exited", "exit_status", 9),
        ("sys.exit(3)", "exited", "exit_status", 3),
    ],
)
def test_a_death_with_no_handler_says_who_how_and_where_it_last_was(lab, fault, cause, field, value):
    job = lab.run(lab.ranks(3, steps_with_fault(fault)))
    verdict = final_verdict(lab, job)

    assert verdict["kind"] == "crash"
    assert verdict["cause"] == cause
    assert verdict["fault"][field] == value
    assert culprits(verdict) == {1: lab.line("# the collective")}
    assert followers(verdict) == {0, 2}
    assert "out of memory" not in json.dumps(verdict).lower()


def test_a_rank_that_leaves_early_with_status_0_is_the_cause_of_the_errors(lab):
    body = steps_with_fault("os._exit(0)")
    job = lab.run(lab.ranks(3, body))
    verdict = final_verdict(lab, job)

    assert verdict["kind"] == "crash"
    assert verdict["cause"] == "exited"
    assert list(culprits(verdict)) == [1]


def test_out_of_memory_is_said_on_the_cgroups_word_with_the_trend(lab):
    """The cgroup is a stand-in that is mounted for the job alone, because no test may exhaust the host's memory."""
    if not lab.isolated:
        pytest.skip("needs a mount namespace")
    for name in ("memory.events", "memory/memory.oom_control"):
        lab.write(f"cgroup/{name}", "oom_kill 0\n")
    body = """
        kept = []
        for step in range(30):
            kept += [torch.ones(1 << 20)] * rank
            time.sleep(0.1)
            dist.barrier()
        if rank == 1:
            for name in ("memory.events", "memory/memory.oom_control"):
                with open(f"cgroup/{name}", "w") as file:
                    file.write("oom_kill 1")
            os.kill(os.getpid(), signal.SIGKILL)
        dist.barrier()
    """
    mounted = ["sh", "-c", 'mount --bind cgroup /sys/fs/cgroup && exec "$@"', "sh"]
    job = lab.start([*mounted, FLIGHTREC, "run", "--", *lab.ranks(2, body)])
    verdict = final_verdict(lab, job)

    assert verdict["cause"] == "out-of-memory"
    assert list(culprits(verdict)) == [1]
    assert any("resident memory went from" in line for line in verdict["evidence"])
