"""What the tests of crashes share."""

import json
import sys

_LARGEST_VERDICT_BYTES = 16_000


def steps_with_fault(fault):
    """Returns a body for `lab.ranks` in which rank 1 runs the statement `fault` at step 5."""
    return f"""
        import ctypes
        for step in range(9):
            if (rank, step) == (1, 5):
                say("fault fires")
                {fault}  # the fault
            dist.barrier()  # the collective
    """


def script_command(lab, code):
    """Writes the code to train.py, and returns the command that runs it as one process."""
    script = lab.write("train.py", code)
    return [sys.executable, str(script)]


def final_verdict(lab, job):
    """Waits for the job's end, checks what must hold of any crash, and returns the verdict."""
    job.wait()
    assert len(job.incidents()) == 1, job.stderr
    verdict = job.verdict()

    analyzed_again = lab.flightrec("analyze", "--json", job.incidents()[0])
    assert json.loads(analyzed_again.stdout) == verdict, f"{analyzed_again.stdout}\ndiffers from\n{verdict}"
    assert len(json.dumps(verdict, indent=2)) < _LARGEST_VERDICT_BYTES, verdict
    assert "flightrec: warning" not in job.stderr, job.stderr
    return verdict


def followers(verdict):
    """Returns the ranks whose failures the verdict calls consequences."""
    ranks = set()
    for consequence in verdict["consequences"]:
        ranks.update(consequence["ranks"])
    return ranks


def everything_that_was_written(lab, job):
    """Returns flightrec's messages, the incidents' files, and what `--on-incident "cat > told"` was given."""
    incident_files = [path for path in job.out.rglob("*") if path.is_file()]
    assert incident_files, job.stderr
    first_message_at = job.stderr.index("flightrec: ")
    texts = [job.stderr[first_message_at:]]
    for path in [*incident_files, *lab.folder.glob("told")]:
        texts.append(path.read_text())
    return "".join(texts)
