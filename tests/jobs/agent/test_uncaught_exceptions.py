"""An exception that ends a rank is found, even while clean-up blocks it. One that is handled is no crash."""

import sys

import pytest
from crash_checks import final_verdict, script_command, steps_with_fault
from harness import EXAMPLES, culprits, line_of, torchrun


@pytest.mark.long
def test_an_exception_under_a_blocked_finally_is_the_cause_of_the_hang(lab):
    script = EXAMPLES / "hidden_exception.py"
    job = lab.run(torchrun(script, "--ranks", "1", ranks=2), "--timeout", "2", "--on-hang", "kill")
    verdict = final_verdict(lab, job)

    assert verdict["cause"] == "hidden-exception"
    assert culprits(verdict) == {1: line_of(script, "# the fault")}
    assert verdict["kind"] == "crash"
    assert verdict["fault"]["exception"] == "KeyError"
    assert job.wait() == 124


def test_an_exception_before_a_blocked_atexit_is_the_one_incident(lab):
    body = steps_with_fault("__import__('atexit').register(time.sleep, 1000); raise ValueError('bad batch')")
    job = lab.run(lab.ranks(2, body), "--timeout", "2", "--on-hang", "kill")
    verdict = final_verdict(lab, job)

    assert verdict["cause"] == "exception"
    assert culprits(verdict) == {1: lab.line("# the fault")}
    assert job.wait() == 124


@pytest.mark.parametrize("launch", ["record", "spawn"])
def test_an_uncaught_exception_is_seen_under_record_and_spawn(lab, launch):
    script = lab.write(
        "train.py",
        """
        import os, sys, torch, torch.distributed as dist
        from torch.distributed.elastic.multiprocessing.errors import record
        def main(rank):
            dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
            try:
                dist.barrier()
                if rank == 1:
                    raise ValueError("loss is nan")
                dist.barrier()
            finally:
                dist.destroy_process_group()
        if __name__ == "__main__":
            sys.excepthook = lambda *_: None
            if "RANK" in os.environ:
                record(main)(int(os.environ["RANK"]))
            else:
                torch.multiprocessing.spawn(main, nprocs=2)
        """,
    )
    command = torchrun(script, ranks=2) if launch == "record" else [sys.executable, str(script)]
    job = lab.run(command)
    verdict = final_verdict(lab, job)

    assert culprits(verdict) == {1: lab.line("raise ValueError")}
    assert verdict["fault"]["exception"] == "ValueError"
    assert verdict["fault"]["message"] == "loss is nan"


def test_a_rank_that_fails_before_it_has_a_group_is_named(lab):
    code = """
        import os, time
        if os.environ["RANK"] == "1":
            import no_such_module  # the fault
        time.sleep(1000)
    """
    script = lab.write("train.py", code)
    job = lab.run(torchrun(script, ranks=3))
    verdict = final_verdict(lab, job)

    assert culprits(verdict) == {1: lab.line("# the fault")}
    assert verdict["fault"]["exception"] == "ModuleNotFoundError"


@pytest.mark.parametrize("prefix", [[], ["sh", "-c", '"$@"; exit $?', "sh"]])
@pytest.mark.parametrize(("code", "status"), [("raise KeyError(1)", 1), ("import os; os.abort()", 134)])
def test_a_job_of_one_process_is_rank_0(lab, prefix, code, status):
    job = lab.run([*prefix, *script_command(lab, code)])
    verdict = final_verdict(lab, job)

    assert culprits(verdict) == {0: 1}
    assert job.wait() == status


@pytest.mark.parametrize(
    ("after_back_off", "caught_by_caller"),
    [("if attempt == 0: continue", "KeyError"), ("", "OSError")],
    ids=["by itself", "by its caller"],
)
def test_the_back_off_of_a_retry_is_no_crash(lab, after_back_off, caught_by_caller):
    body = f"""
        def fetch():
            for attempt in range(2):
                try:
                    if not os.path.exists("go"):
                        raise ConnectionError("refused")
                    return
                except ConnectionError:
                    wait_for("go")
                    {after_back_off}
                    raise
        try:
            if rank == 1:
                fetch()
        except {caught_by_caller}:
            fetch()
        dist.barrier()
    """
    job = lab.run(lab.ranks(2, body), "--timeout", "2")
    verdict = job.verdict()
    job.release()

    assert verdict["kind"] == "hang"
    assert list(culprits(verdict)) == [1]
    assert job.wait() == 0


@pytest.mark.parametrize(("clean_up", "kind"), [("finally", "crash"), ("except ValueError", "hang")])
def test_without_its_source_a_blocked_clean_up_is_still_told_from_a_recovery(lab, clean_up, kind):
    body = f"""
        if rank == 1:
            os.chmod(__file__, 0o755)  # After this the file counts as edited.
            try:
                raise ValueError("bad batch")  # the fault
            {clean_up}:
                wait_for("never")
        dist.barrier()
    """
    job = lab.run(lab.ranks(2, body), "--timeout", "2")
    verdict = job.verdict()

    assert verdict["kind"] == kind
    assert list(culprits(verdict)) == [1]
    if kind == "crash":
        assert verdict["fault"]["exception"] == "ValueError"
        assert culprits(verdict) == {1: lab.line("the fault")}
