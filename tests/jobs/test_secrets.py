"""What a job keeps to itself reaches neither the evidence, nor a report, nor a command."""

import json
import shutil
import sys

import pytest
from harness import FIXTURES, FLIGHTREC, culprits, python

TOKEN = "hf_" + "Zq8vK2mXw4Rt7YbN3cLp9dHsZq8vK2mXw4"
PASSWORD = "tr0ub4dor-and-3"
WORDS = "open sesame"  # No pattern knows this one.


def everything_that_was_written(lab, job):
    files = [path for path in job.out.rglob("*") if path.is_file()]
    assert files
    ours = job.stderr[job.stderr.index("flightrec: ") :]
    return ours + "".join(path.read_text() for path in (*files, *lab.folder.glob("told")))


def test_an_exception_that_the_job_hides_gives_its_type_and_line_and_no_message(lab):
    code = """
        import os
        try:
            raise KeyError(os.environ["WORDS"])  # the origin
        except KeyError:
            raise RuntimeError("cannot log in") from None
    """
    job = lab.run([sys.executable, lab.write("train.py", code)], "--on-incident", "cat > told", env={"WORDS": WORDS})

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
        rank.start(), rank.join()
        sys.exit(rank.exitcode)
    """
    job = lab.run([sys.executable, lab.write("train.py", code)], env={"WORDS": WORDS})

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
            rank and log_in()
        except ValueError:
            raise RuntimeError("cannot log in") from None
        dist.barrier()
    """
    job = lab.run(lab.ranks(2, body), "--timeout", "2", "--on-hang", "kill", env={"WORDS": WORDS})

    assert job.wait() == 124
    assert (job.verdict()["cause"], culprits(job.verdict())) == ("hidden-exception", {1: lab.line("the fault")})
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
    verdict = lab.run(lab.ranks(2, body), "--timeout", "600").verdict()

    assert (verdict["kind"], list(culprits(verdict))) == ("hang", [1])


def test_credentials_in_messages_source_lines_and_output_are_masked_as_they_are_stored(lab):
    code = f"""
        import os, sys
        print("connecting to https://me:{PASSWORD}@db01:5432/runs", file=sys.stderr)
        def log_in(token):
            given = os.environ["MY_API_KEY"] + " " + sys.argv[2]
            raise OSError("s3://bucket/a.tar?X-Amz-Signature={PASSWORD} refused " + given)
        log_in(token="{TOKEN}")
    """
    command = [sys.executable, lab.write("train.py", code), "--token", "of-the-command-line"]
    job = lab.run(command, "--on-incident", "cat > told", env={"MY_API_KEY": WORDS})
    job.wait()

    written = "".join(path.read_text() for path in (*job.incidents()[0].iterdir(), lab.folder / "told"))
    for secret in (TOKEN, PASSWORD, WORDS, "of-the-command-line"):
        assert secret not in written
    assert "https://me:***@db01:5432/runs" in written
    assert job.verdict()["fault"]["message"] == "s3://bucket/a.tar?X-Amz-Signature=*** refused *** ***"


def test_credentials_in_the_stacks_of_a_hang_are_masked(lab):
    body = f"""
        import flightrec
        def fetch(url):
            wait_for("never")
        with flightrec.phase("loading https://me:{PASSWORD}@db01/runs"):
            rank and fetch("https://me:{PASSWORD}@db01/runs"), dist.barrier()
    """
    job = lab.run(lab.ranks(2, body), "--timeout", "2", "--on-hang", "kill")

    assert job.wait() == 124
    written = everything_that_was_written(lab, job)
    assert PASSWORD not in written
    assert 'fetch("https://me:***@db01/runs")' in written


def shown_in_every_form(lab, path):
    shown = ""
    for options in ([], ["--json"], ["--markdown"], ["--redact"]):
        result = lab.flightrec("analyze", path, "--html", "page.html", *options)
        assert result.returncode == 0, result.stderr
        shown += result.stdout + (lab.folder / "page.html").read_text()
    return shown


def test_credentials_in_a_log_are_masked_when_it_is_shown(lab):
    lines = [
        "Traceback (most recent call last):",
        '  File "/job/train.py", line 4, in <module>',
        f'    load(token="{TOKEN}")',
        f"OSError: {'x' * 160} cannot reach https://me:{PASSWORD}@db01:5432/runs",
    ]
    shown = shown_in_every_form(lab, lab.write("job.log", "".join(f"[rank1]: {line}\n" for line in lines)))

    assert TOKEN not in shown
    assert PASSWORD[:5] not in shown
    assert "me:***@db01:5432/runs" in shown


def test_credentials_that_an_earlier_release_stored_are_masked_when_they_are_shown(lab):
    incident = shutil.copytree(next((FIXTURES / "format-1" / "hang").rglob("incident.json")).parent, lab.folder / "old")
    evidence = incident / "evidence-001.json"
    stored = evidence.read_text().replace('"source":"', '"source":' + json.dumps(f"token='{TOKEN}'; ")[:-1])
    evidence.write_text(stored)

    shown = shown_in_every_form(lab, incident)

    assert TOKEN not in shown
    assert "token='***'" in shown
    assert evidence.read_text() == stored


@pytest.mark.parametrize("command", [["collect", "--pid"], ["doctor", "--pid"], ["doctor"]], ids=" ".join)
def test_no_process_of_ours_imports_from_the_current_folder(lab, command, native_cache):
    allow = "import ctypes; ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_ulong(-1), 0, 0, 0)"
    target = lab.start(python(f"{allow}; import time; print('ready', flush=True); time.sleep(999)"))
    target.prints("ready")
    for module in ("json", "typing", "resource", "signal", "sysconfig", "argparse"):
        lab.write(f"{module}.py", f"open({str(lab.folder / 'imported')!r}, 'a').write(__name__)")
    lab.cache = native_cache
    arguments = [str(target.process.pid)] if "--pid" in command else []
    start = [sys.executable, "-m", "flightrec"] if command[0] == "collect" else [FLIGHTREC]

    job = lab.start([*start, *command, *arguments], isolate=False)

    assert job.wait() == 0, job.stdout + job.stderr
    assert not (lab.folder / "imported").exists()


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
    assert (job.verdict()["cause"], culprits(job.verdict())) == ("hidden-exception", {1: lab.line("the fault")})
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
        rank and retrying.retry(fetch)
        dist.barrier()
    """
    packages = lab.write("site-packages/retrying.py", library).parent
    job = lab.run(lab.ranks(2, body), "--timeout", "2", env={"WORDS": WORDS, "PYTHONPATH": str(packages)})
    verdict = job.verdict()
    job.release()

    assert (verdict["kind"], list(culprits(verdict)), job.wait()) == ("hang", [1], 0)
    assert WORDS not in everything_that_was_written(lab, job)


@pytest.mark.parametrize("then", ["", "dist.init_process_group('gloo', store=dist.HashStore(), rank=0, world_size=1)"])
def test_a_message_that_the_jobs_own_excepthook_hides_is_withheld(lab, then):
    code = f"""
        import os, sys
        {"import torch.distributed as dist" if then else ""}
        sys.excepthook = lambda kind, *_: print(kind.__name__, file=sys.stderr)
        {then}
        raise ValueError(os.environ["WORDS"])  # the fault
    """
    job = lab.run([sys.executable, lab.write("train.py", code)], env={"WORDS": WORDS})

    assert job.wait() == 1
    assert (job.verdict()["fault"]["exception"], culprits(job.verdict())) == ("ValueError", {0: lab.line("the fault")})
    assert WORDS not in everything_that_was_written(lab, job)


def test_a_message_that_the_jobs_own_excepthook_prints_is_kept(lab):
    code = """
        import logging, sys
        sys.excepthook = lambda *error: logging.error("the job failed", exc_info=error)
        raise ValueError("bad batch")
    """
    job = lab.run([sys.executable, lab.write("train.py", code)])

    assert (job.wait(), job.verdict()["fault"]["message"]) == (1, "bad batch")


def test_the_jobs_own_excepthooks_hide_the_messages_of_a_dead_thread_and_of_a_blocked_finally(lab):
    body = """
        def log_in():
            raise KeyError(os.environ["WORDS"])
        sys.excepthook = threading.excepthook = lambda *_: None
        if rank == 1:
            thread = threading.Thread(target=log_in)
            thread.start(), thread.join()
            try:
                log_in()
            finally:
                wait_for("never")
        dist.barrier()
    """
    job = lab.run(lab.ranks(2, body), "--timeout", "2", "--on-hang", "kill", env={"WORDS": WORDS})

    assert (job.wait(), job.verdict()["cause"]) == (124, "hidden-exception")
    assert any(process.get("dead_threads") for process in job.evidence()[0]["processes"])
    assert WORDS not in everything_that_was_written(lab, job)
