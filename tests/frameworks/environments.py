"""The jobs' own environments, which `install` makes. None of them has flightrec."""

from pathlib import Path

from harness import ROOT, line_of

FOLDER = ROOT / "build" / "frameworks"
JOBS = Path(__file__).with_name("jobs")
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
TORCHRUN = ["-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--nproc-per-node"]


def program(name="python", environment="frameworks"):
    """Returns the path of a program in one of the environments."""
    return str(FOLDER / environment / "bin" / name)


def job(name):
    """Returns the path of one of the scripts in jobs/."""
    return str(JOBS / f"{name}.py")


def assert_blames(verdict, rank, name, marker):
    """Checks that the verdict has one culprit: that rank, at the line of that job's script which has the marker."""
    script = job(name)
    (culprit,) = verdict["culprits"]
    assert culprit["rank"] == rank, verdict
    assert culprit["site"]["file"] == script, verdict
    assert culprit["site"]["line"] == line_of(script, marker), verdict


def results(run):
    """Returns the lines in which a job's ranks print what they have computed. They print them in any order."""
    lines = [line for line in run.stdout.splitlines() if line.startswith("result")]
    return sorted(lines)


def assert_harmless(lab, command, ranks, env=None):
    """Checks that a healthy run gives the same result as without flightrec, and no incident."""
    bare = lab.start(command, env)
    assert bare.wait() == 0, bare.stderr
    recorded = lab.run(command, env=env)

    assert recorded.wait() == 0, recorded.stderr
    assert results(bare) != []
    assert results(recorded) == results(bare)
    assert recorded.incidents() == [], recorded.stderr
    assert f"flightrec: recording {ranks} of {ranks} ranks\n" in recorded.stderr
    assert "flightrec: warning" not in recorded.stderr
