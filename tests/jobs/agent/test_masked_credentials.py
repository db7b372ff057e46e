"""Credentials are masked when they are stored, and again when they are shown."""

import shutil

from crash_checks import everything_that_was_written, script_command
from harness import FIXTURES

TOKEN = "hf_" + "Zq8vK2mXw4Rt7YbN3cLp9dHsZq8vK2mXw4"
PASSWORD = "tr0ub4dor-and-3"
WORDS = "open sesame"  # No pattern for credentials knows this one.


def shown_in_every_form(lab, path):
    """Returns all that `flightrec analyze` can print or write for the path."""
    shown = ""
    for options in ([], ["--json"], ["--markdown"], ["--redact"]):
        result = lab.flightrec("analyze", path, "--html", "page.html", *options)
        assert result.returncode == 0, result.stderr
        shown += result.stdout
        shown += (lab.folder / "page.html").read_text()
    return shown


def test_credentials_in_messages_source_lines_and_output_are_masked_as_they_are_stored(lab):
    code = f"""
        import os, sys
        print("connecting to https://me:{PASSWORD}@db01:5432/runs", file=sys.stderr)
        def log_in(token):
            given = os.environ["MY_API_KEY"] + " " + sys.argv[2]
            raise OSError("s3://bucket/a.tar?X-Amz-Signature={PASSWORD} refused " + given)
        log_in(token="{TOKEN}")
    """
    command = [*script_command(lab, code), "--token", "of-the-command-line"]
    job = lab.run(command, "--on-incident", "cat > told", env={"MY_API_KEY": WORDS})
    job.wait()

    incident = job.incidents()[0]
    files = [*incident.iterdir(), lab.folder / "told"]
    written = "".join(path.read_text() for path in files)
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
            if rank == 1:
                fetch("https://me:{PASSWORD}@db01/runs")
            dist.barrier()
    """
    job = lab.run(lab.ranks(2, body), "--timeout", "2", "--on-hang", "kill")

    assert job.wait() == 124
    written = everything_that_was_written(lab, job)
    assert PASSWORD not in written
    assert 'fetch("https://me:***@db01/runs")' in written


def test_credentials_in_a_log_are_masked_when_it_is_shown(lab):
    lines = [
        "Traceback (most recent call last):",
        '  File "/job/train.py", line 4, in <module>',
        f'    load(token="{TOKEN}")',
        f"OSError: {'x' * 160} cannot reach https://me:{PASSWORD}@db01:5432/runs",
    ]
    log = lab.write("job.log", "".join(f"[rank1]: {line}\n" for line in lines))

    shown = shown_in_every_form(lab, log)

    assert TOKEN not in shown
    assert PASSWORD[:5] not in shown
    assert "me:***@db01:5432/runs" in shown


def test_credentials_that_an_earlier_release_stored_are_masked_when_they_are_shown(lab):
    manifest = next((FIXTURES / "format-1" / "hang").rglob("incident.json"))
    incident = shutil.copytree(manifest.parent, lab.folder / "old")
    evidence = incident / "evidence-001.json"
    assignment = f"token='{TOKEN}'; "
    stored = evidence.read_text().replace('"source":"', f'"source":"{assignment}')
    evidence.write_text(stored)

    shown = shown_in_every_form(lab, incident)

    assert TOKEN not in shown
    assert "token='***'" in shown
    assert evidence.read_text() == stored
