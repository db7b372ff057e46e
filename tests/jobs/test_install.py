"""flightrec as users get it: installed, away from the checkout, in an environment that is not the job's."""

import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from harness import ROOT, assert_refused, culprits

HANG = """
    if rank == 0:
        time.sleep(1000)
    dist.barrier()
"""


def call(*command, cwd=None):
    result = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def repository(tmp_path):
    """The working tree as it stands, committed in a repository of its own."""
    copy = tmp_path / "repository"
    ignored = shutil.ignore_patterns(".*", "build", "dist", "flightrec-out", "*.egg-info", "__pycache__", "*.so")
    shutil.copytree(ROOT, copy, ignore=ignored, symlinks=True)
    call("git", "init", "-q", cwd=copy)
    call("git", "add", ".", cwd=copy)
    call("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-qm", "test", cwd=copy)
    return copy


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.long
def test_an_installed_flightrec_records_a_job_in_another_environment(lab, repository, source):
    if source == "wheel":
        call(sys.executable, "-m", "build", "--outdir", lab.folder / "dist", repository)
        (requirement,) = (lab.folder / "dist").glob("*.whl")
        tops = {name.partition("/")[0] for name in zipfile.ZipFile(requirement).namelist()}
        assert "-abi3-" in requirement.name
        assert "flightrec/hooks/_crash.abi3.so" in zipfile.ZipFile(requirement).namelist()
        assert {top for top in tops if not top.endswith(".dist-info")} == {"flightrec"}
    else:
        requirement = f"git+{repository.as_uri()}"
    call(sys.executable, "-m", "venv", lab.folder / "tool")
    call(lab.folder / "tool/bin/pip", "install", "--no-compile", requirement)
    shutil.rmtree(repository)
    flightrec = lab.folder / "tool/bin/flightrec"
    assert_refused(subprocess.run([flightrec, "demo"], capture_output=True, text=True, check=False), "needs torch")

    # The job's environment has torch. A folder named in a .pth file has its own .pth files ignored, so no flightrec.
    call(sys.executable, "-m", "venv", "--without-pip", lab.folder / "job")
    (packages,) = (lab.folder / "job").glob("lib/*/site-packages")
    (packages / "torch.pth").write_text(sysconfig.get_path("purelib"))
    interpreter = str(lab.folder / "job/bin/python")
    assert call(interpreter, "-Ic", "import importlib.util as u; print(u.find_spec('flightrec'))") == "None\n"
    for name in ("agent", "hooks", "zmq"):
        lab.write(f"{name}.py", "raise SystemExit('shadowed')")
    job = lab.start([str(flightrec), "run", "--timeout", "2", "--", interpreter, lab.ranks(2, HANG)[1]])

    assert culprits(job.verdict()) == {0: lab.line("time.sleep(1000)")}
    assert "Who waits for whom" in (job.incidents()[0] / "report.html").read_text()
    assert {stacks["tool"] for stacks in job.evidence()[0]["processes"][0]["stacks"]} == {"py-spy", "snapshot+pystack"}
    assert Path(job.daemon("agent").cmdline()[0]).is_relative_to(lab.folder / "tool")
