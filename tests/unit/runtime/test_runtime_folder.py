"""A job's runtime folder: who its members are, and how it outlives being emptied."""

import os
import shutil

import pytest

from flightrec.runtime import Job, Pid, Runtime, ancestors_of, leave_runtime

JOB = Job(name="job", out=b"/out", timeout_s=None, on_hang="report", hold_s=1.0)


@pytest.fixture
def runtime(tmp_path):
    folder = tmp_path / "runtime"
    folder.mkdir(0o700)
    return Runtime(folder)


def this_process():
    return Pid.of(os.getpid())


def earlier_process_with_this_pid():
    return Pid(os.getpid(), started=this_process().started - 1)


def test_a_process_whose_pid_was_reused_is_not_alive():
    assert this_process().is_alive()
    assert not earlier_process_with_this_pid().is_alive()


def test_the_nearest_ancestor_comes_first():
    assert ancestors_of(os.getpid())[0] == os.getppid()


@pytest.mark.parametrize(("outcome", "finished"), [("finished", True), ("failed", False)])
def test_a_job_ends_when_its_wrapper_retires(runtime, outcome, finished):
    runtime.admit(this_process(), "wrapper")
    runtime.admit(earlier_process_with_this_pid(), "root")
    assert not runtime.has_ended()

    runtime.retire(this_process(), outcome)

    assert runtime.has_ended()
    assert not runtime.is_deserted()
    assert runtime.finished() == finished


def test_a_job_with_no_wrapper_has_no_known_outcome(runtime):
    runtime.admit(earlier_process_with_this_pid(), "task")

    assert runtime.has_ended()
    assert runtime.finished() is None


def test_a_member_that_lives_is_not_missed_when_its_file_is_lost(runtime):
    runtime.admit(this_process(), "task")
    assert not runtime.has_ended()

    shutil.rmtree(runtime.path)

    assert not runtime.has_ended()


def test_lost_files_are_put_back(runtime):
    runtime.store_job(JOB, "secret")
    node = runtime.node()
    shutil.rmtree(runtime.path)

    runtime.restore_lost_files()

    another_view = Runtime(runtime.path)
    assert another_view.job() == JOB
    assert another_view.secret() == "secret"
    assert another_view.node() == node


def test_the_secret_is_not_put_back_in_a_folder_that_others_can_read(runtime):
    runtime.store_job(JOB, "secret")
    shutil.rmtree(runtime.path)
    runtime.path.mkdir()
    runtime.path.chmod(0o755)

    with pytest.raises(PermissionError):
        runtime.restore_lost_files()
    assert runtime.names() == []


def test_the_last_daemon_removes_a_folder_that_has_no_wrapper(runtime):
    runtime.register("agent", os.getpid())
    runtime.register("collector", os.getpid())

    leave_runtime(runtime, "agent")
    assert runtime.path.exists()

    leave_runtime(runtime, "collector")
    assert not runtime.path.exists()
