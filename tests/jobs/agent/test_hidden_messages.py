"""An exception's message that the job keeps to itself reaches neither the evidence, nor a report, nor a command."""

import pytest
from crash_checks import everything_that_was_written, script_command
from harness import culprits

WORDS = "open sesame"  # No pattern for credentials knows this one.


def test_an_exception_that_the_job_hides_gives_its_type_and_line_and_no_message(lab):
    code = """
        import os
        try:
            raise KeyError(os.environ["WORDS"])  # the origin
        except KeyError:
            raise RuntimeError("cannot log in") from None
    """
    job = lab.run(script_command(lab, code), "--on-incident", "cat > told", env={"WORDS": WORDS})

    assert job.wait() == 1
    assert WORDS not in job.stderr + everything_that_was_written(lab, job)
    assert job.verdict()["fault"]["message"] == "cannot log in"
    assert f"It began as KeyError at train.py:{lab.line('the origin')}" in job.stderr


def test_an_exception_that_a_rank_handles_by_exiting_gives_no_message(lab):
    code = """
        import multiprocessing, os, sys
        import torch.distributed as dist
        def main():
            dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
            try:
                raise ValueError(os.environ["WORDS"])
            except ValueError:
                sys.exit(3)
        rank = multiprocessing.get_context("fork").Process(target=main)
        rank.start()
        rank.join()
        sys.exit(rank.exitcode)
    """
    job = lab.run(script_command(lab, code), env={"WORDS": WORDS})

    assert job.wait() == 3
    assert job.verdict()["fault"]["exception"] == "ValueError"
    assert WORDS not in everything_that_was_written(lab, job)


def test_an_exception_that_a_caller_is_going_to_hide_gives_no_message_under_a_blocked_finally(lab):
    body = """
        def log_in():
            try:
                raise ValueError(os.environ["WORDS"])  # the fault
            finally:
                wait_for("never")
        try:
            if rank == 1:
                log_in()
        except ValueError:
            raise RuntimeError("cannot log in") from None
        dist.barrier()
    """
    job = lab.run(lab.ranks(2, body), "--timeout", "2", "--on-hang", "kill", env={"WORDS": WORDS})

    assert job.wait() == 124
    assert job.verdict()["cause"] == "hidden-exception"
    assert culprits(job.verdict()) == {1: lab.line("the fault")}
    assert WORDS not in everything_that_was_written(lab, job)


def test_a_rank_that_hides_the_backends_error_is_still_no_culprit(lab):
    body = """
        import datetime
        group = dist.new_group(timeout=datetime.timedelta(seconds=2))
        if rank == 1:
            wait_for("never")
        try:
            dist.barrier(group=group)
        except RuntimeError:
            raise ValueError("the step failed") from None
    """
    job = lab.run(lab.ranks(2, body), "--timeout", "600")
    verdict = job.verdict()

    assert verdict["kind"] == "hang"
    assert list(culprits(verdict)) == [1]


def test_an_exception_that_a_context_manager_is_going_to_hide_gives_no_message(lab):
    body = """
        import contextlib
        @contextlib.contextmanager
        def hide():
            try:
                yield
            except ValueError:
                raise RuntimeError("cannot log in") from None
        if rank == 1:
            with hide():
                try:
                    raise ValueError(os.environ["WORDS"])  # the fault
                finally:
                    wait_for("never")
        dist.barrier()
    """
    job = lab.run(lab.ranks(2, body), "--timeout", "2", "--on-hang", "kill", env={"WORDS": WORDS})

    assert job.wait() == 124
    assert job.verdict()["cause"] == "hidden-exception"
    assert culprits(job.verdict()) == {1: lab.line("the fault")}
    assert WORDS not in everything_that_was_written(lab, job)


def test_the_back_off_of_a_librarys_retry_is_no_crash_and_gives_no_message(lab):
    library = """
        def retry(function):
            for attempt in range(3):
                try:
                    return function()
                except OSError:
                    if attempt == 2:
                        raise
    """
    body = """
        import retrying
        def fetch():
            try:
                if not os.path.exists("go"):
                    raise OSError(os.environ["WORDS"])
            except OSError:
                wait_for("go")
                raise
        if rank == 1:
            retrying.retry(fetch)
        dist.barrier()
    """
    packages = lab.write("site-packages/retrying.py", library).parent
    job = lab.run(lab.ranks(2, body), "--timeout", "2", env={"WORDS": WORDS, "PYTHONPATH": str(packages)})
    verdict = job.verdict()
    job.release()

    assert verdict["kind"] == "hang"
    assert list(culprits(verdict)) == [1]
    assert job.wait() == 0
    assert WORDS not in everything_that_was_written(lab, job)


@pytest.mark.parametrize(
    ("before_the_hook", "after_the_hook"),
    [
        ("", ""),
        (
            "import torch.distributed as dist",
            "dist.init_process_group('gloo', store=dist.HashStore(), rank=0, world_size=1)",
        ),
    ],
    ids=["plain process", "rank"],
)
def test_a_message_that_the_jobs_own_excepthook_hides_is_withheld(lab, before_the_hook, after_the_hook):
    code = f"""
        import os, sys
        {before_the_hook}
        sys.excepthook = lambda kind, *_: print(kind.__name__, file=sys.stderr)
        {after_the_hook}
        raise ValueError(os.environ["WORDS"])  # the fault
    """
    job = lab.run(script_command(lab, code), env={"WORDS": WORDS})

    assert job.wait() == 1
    assert job.verdict()["fault"]["exception"] == "ValueError"
    assert culprits(job.verdict()) == {0: lab.line("the fault")}
    assert WORDS not in everything_that_was_written(lab, job)


def test_a_message_that_the_jobs_own_excepthook_prints_is_kept(lab):
    code = """
        import logging, sys
        sys.excepthook = lambda *error: logging.error("the job failed", exc_info=error)
        raise ValueError("bad batch")
    """
    job = lab.run(script_command(lab, code))

    assert job.wait() == 1
    assert job.verdict()["fault"]["message"] == "bad batch"


def test_the_jobs_own_excepthooks_hide_the_messages_of_a_dead_thread_and_of_a_blocked_finally(lab):
    body = """
        def log_in():
            raise KeyError(os.environ["WORDS"])
        sys.excepthook = threading.excepthook = lambda *_: None
        if rank == 1:
            thread = threading.Thread(target=log_in)
            thread.start()
            thread.join()
            try:
                log_in()
            finally:
                wait_for("never")
        dist.barrier()
    """
    job = lab.run(lab.ranks(2, body), "--timeout", "2", "--on-hang", "kill", env={"WORDS": WORDS})

    assert job.wait() == 124
    assert job.verdict()["cause"] == "hidden-exception"
    assert any(process.get("dead_threads") for process in job.evidence()[0]["processes"])
    assert WORDS not in everything_that_was_written(lab, job)
