import pytest
from environments import FOLDER, MPIRUN, assert_blames, assert_harmless, job, program
from harness import ROOT, waiters

MPI4PY = [*MPIRUN, "-n", "3", program(), job("mpi4py_ranks")]


def in_debian(lab):
    """torch's MPI backend, in a chroot that sees the job, the hooks and the runtime folder."""
    root = FOLDER / "debian"
    # In a checkout, the hooks are found through the link in flightrec/.
    shared = ["/dev", "/proc", "/sys", "/tmp", ROOT / "flightrec", ROOT / "hooks", ROOT / "tests"]
    mounts = [f"mkdir -p {root}{path} && mount --rbind {path} {root}{path}" for path in shared]
    script = f'{" && ".join(mounts)} && mount --bind /etc/hosts {root}/etc/hosts && exec "$@"'
    (root / "etc/hosts").touch()
    inside = ["chroot", str(root), "env", f"--chdir={lab.folder}", "PATH=/usr/bin", "BACKEND=mpi"]
    return ["unshare", "-m", "sh", "-c", script, "sh", *inside, *MPIRUN, "-n", "3", "python3", job("torch_ranks")]


def test_a_pause_under_mpi4py_is_named_and_resolved(lab):
    run = lab.run(MPI4PY, "--timeout", "2", env={"FAULT": "hang"})

    assert run.wait() == 0
    assert_blames(run.verdict(), 1, "mpi4py_ranks", "the fault")
    assert {rank for waiting in run.verdict()["waiting"] for rank in waiting["ranks"]} == {0, 2}
    assert (len(run.incidents()), run.verdict()["state"]) == (1, "resolved")


def test_mpi4py_is_unharmed(lab):
    assert_harmless(lab, MPI4PY, 3)


@pytest.mark.parametrize("fault", ["hang", "segfault"])
def test_waiters_that_spin_in_torchs_mpi_backend_are_not_blamed(lab, fault):
    run = lab.run(in_debian(lab), "--timeout", "8", env={"FAULT": fault})
    verdict = run.verdict()

    assert_blames(verdict, 1, "torch_ranks", f"the {fault}")
    assert waiters(verdict) == {("all_reduce", 0, 2)}
    if fault == "segfault":
        bare = lab.start(in_debian(lab), {"FAULT": fault})
        assert run.wait() == bare.wait()
        marks = "Caught signal 11", "*** Process received signal ***"
        assert [mark in run.stderr for mark in marks] == [mark in bare.stderr for mark in marks] != [False] * 2


def test_torchs_mpi_backend_is_unharmed(lab):
    assert_harmless(lab, in_debian(lab), 3)
