"""A source line is quoted only if it is the one that the process runs."""

import json
import os
import sys

import pytest
from harness import culprits


def fields_that_hold(text, value, name=""):
    """Returns the names of the fields, at any depth of a JSON value, that have the text in them."""
    names = set()
    if isinstance(value, dict):
        for key, inner in value.items():
            names |= fields_that_hold(text, inner, key)
    elif isinstance(value, list):
        for inner in value:
            names |= fields_that_hold(text, inner, name)
    elif text in str(value):
        names.add(name)
    return names


def test_a_script_that_was_edited_after_the_start_is_not_quoted(lab):
    body = """
        wait_for("go")
        assert rank == 0  # the fault
        dist.barrier()
    """
    job = lab.run(lab.ranks(2, body))
    job.prints(" is pid ", times=2)
    line = lab.line("the fault")
    script = lab.folder / "train.py"
    script.write_text("the new text\n" * 100)
    # `rsync` and `cp -p` leave an old time of modification too.
    os.utime(script, (0, 0))
    job.release()
    job.wait()

    assert culprits(job.verdict()) == {1: line}
    # Python's own traceback quotes the new text. That is kept as what it is, the job's output, and nowhere else.
    assert fields_that_hold("the new text", [job.verdict(), job.evidence()]) <= {"output"}
    report = (job.incidents()[0] / "report.txt").read_text()
    for report_line in report.splitlines():
        if "the new text" in report_line:
            assert report_line.lstrip().startswith("| ")
    assert "train.py has changed since the job started" in " ".join(job.verdict()["evidence"])


@pytest.mark.parametrize("fault", ["raise KeyError(1)", "os.abort()"])
def test_a_script_that_its_shell_stages_before_it_becomes_python_is_quoted(lab, fault):
    lab.write("source.py", f"import os\n{fault}  # the fault")
    job = lab.run(["sh", "-c", f"sleep 0.2; cp source.py train.py; exec {sys.executable} train.py"])
    job.wait()

    assert "source" in fields_that_hold("# the fault", job.evidence())
    assert "has changed" not in json.dumps(job.verdict())
