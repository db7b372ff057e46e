"""Hangs that come down to a rank's own helpers: the commands that it runs, and its threads."""

import json
import sys

import psutil
import pytest
from harness import culprits, python, wait_until

STUCK = "touch started; sleep 1000; true"
FLOOD = "touch started; head -c 9999999 /dev/zero; true"
DYING_THREAD = """
    import queue, threading, time
    def load():
        raise KeyError("shard-6")
    thread = threading.Thread(target=load, name="loader")
    thread.start()
    thread.join()
"""


def collected(lab, code, child, state=psutil.STATUS_SLEEPING):
    """The verdict on a job of one process, once the child of that name is there."""
    job = lab.run([sys.executable, str(lab.write("train.py", code))])

    def find():
        found = psutil.Process(job.process.pid).children(recursive=True)
        return [p.pid for p in found if p.as_dict(["name", "status"]) == {"name": child, "status": state}]

    job.until((lab.folder / "started").exists, "the command")
    pid = job.until(find, child)[0]
    return lab.collect(), pid


@pytest.mark.parametrize(
    "call",
    [
        f"os.system({STUCK!r})",
        f"subprocess.run({STUCK!r}, shell=True, capture_output=True)",
        f"subprocess.check_output({STUCK!r}, shell=True)",
        f"os.waitid(os.P_PID, subprocess.Popen({STUCK!r}, shell=True).pid, os.WEXITED)",
    ],
    ids=["system", "two pipes", "one pipe", "waitid"],
)
def test_the_command_that_a_rank_waits_for_is_named_and_no_other_child(lab, call):
    code = f"import os, subprocess\nother = subprocess.Popen(['tail', '-f', '/dev/null'])\n{call}  # the call"
    verdict, pid = collected(lab, code, "sleep")

    assert (verdict["cause"], culprits(verdict)) == ("blocked-on-child", {0: lab.line("# the call")})
    assert f"child process sleep (pid {pid})" in verdict["summary"]
    assert "communicate" not in verdict["next_steps"][0]


def test_a_pipe_that_the_rank_never_empties_is_pointed_out(lab):
    code = f"import subprocess\nsubprocess.Popen({FLOOD!r}, shell=True, stdout=subprocess.PIPE).wait()"
    verdict, pid = collected(lab, code, "head")

    assert f"child process head (pid {pid})" in verdict["summary"]
    assert "communicate()" in verdict["next_steps"][0]


def test_a_pipe_that_a_child_only_inherited_is_not_the_childs(lab):
    code = f"import os, subprocess\nends = os.pipe()\nsubprocess.Popen({STUCK!r}, shell=True, pass_fds=ends)\n"
    verdict, _ = collected(lab, code + "os.read(ends[0], 1)", "sleep")

    assert verdict["cause"] == "blocked-on-file"


@pytest.mark.long
def test_a_rank_whose_command_works_is_busy_and_one_whose_child_sticks_has_the_childs_line(lab):
    body = """
        import multiprocessing, subprocess
        def save():
            time.sleep(1000)
        dist.barrier()
        if rank == 0:
            subprocess.run("cat /dev/zero | cksum", shell=True)
        if rank == 1:
            child = multiprocessing.get_context("fork").Process(target=save)
            child.start()
            child.join()
        dist.barrier()
    """
    verdict = lab.run(lab.ranks(3, body), "--timeout", "3").verdict()

    assert culprits(verdict) == {0: lab.line("cksum"), 1: lab.line("child.join()")}
    assert [culprit["cause"] for culprit in verdict["culprits"]] == ["busy", "blocked-on-child"]
    assert f"train.py:{lab.line('time.sleep(1000)')}" in verdict["next_steps"][-1]


@pytest.mark.parametrize(("wait", "bears"), [("queue.Queue().get()", True), ("time.sleep(1000)", False)])
def test_a_dead_thread_leads_the_verdict_only_if_the_rank_may_wait_for_it(lab, wait, bears):
    job = lab.run([sys.executable, str(lab.write("train.py", f"{DYING_THREAD}    print('on', flush=True); {wait}"))])
    job.prints("on\n")
    verdict = lab.collect()
    death = f"died of KeyError at train.py:{lab.line('raise KeyError')}"

    assert (verdict["kind"], culprits(verdict)) == ("hang", {0: lab.line(wait)})
    assert f"""thread "loader" of rank 0 {death}: 'shard-6'""" in verdict["evidence"][0]
    assert (death in verdict["summary"], "KeyError" in verdict["next_steps"][0]) == (bears, bears)
    assert 'raise KeyError("shard-6")' in (job.incidents()[0] / "report.txt").read_text()
    assert json.loads(lab.flightrec("analyze", "--json", job.incidents()[0]).stdout) == verdict


@pytest.mark.long
def test_a_waiters_dead_thread_is_not_held_against_it(lab):
    body = """
        if rank == 0:
            thread = threading.Thread(target=lambda: 1 / 0)
            thread.start()
            thread.join()
        dist.barrier()
        time.sleep(1000 * rank)
        dist.barrier()
    """
    job = lab.run(lab.ranks(2, body), "--timeout", "2")
    job.prints("ZeroDivisionError")

    assert list(culprits(job.verdict())) == [1]
    assert "ZeroDivisionError" not in json.dumps(job.verdict())


@pytest.mark.parametrize("hook", ["", "threading.excepthook = lambda a: print(repr(a.exc_value), a.thread.name)"])
def test_a_threads_death_looks_the_same_to_the_job(lab, hook):
    code = f"""
    import threading, weakref
    {hook}{DYING_THREAD}
    class Held: pass
    def hold():
        held = Held()
        weakref.finalize(held, print, "freed")
        raise ValueError
    thread = threading.Thread(target=hold)
    thread.start()
    thread.join()
    print("joined")
    """
    bare, recorded = lab.start(python(code)), lab.run(python(code))

    assert (bare.wait(), recorded.wait(), recorded.incidents()) == (0, 0, [])
    assert "shard-6" in bare.stdout + bare.stderr
    assert (recorded.stdout, recorded.stderr.partition("flightrec: recording 0")[0]) == (bare.stdout, bare.stderr)


def test_what_a_helper_noted_of_its_threads_goes_when_it_does(lab):
    helper = lab.write(
        "helper.py", f"{DYING_THREAD}    import os\n    while not os.path.exists('go'): time.sleep(0.02)"
    )
    job = lab.run(["sh", "-c", f"{sys.executable} {helper}; sleep 1000"])
    runtime = job.runtime()
    job.until(lambda: list(runtime.glob("*.dead-threads")), "the note")
    job.release()

    wait_until(lambda: not list(runtime.glob("*.dead-threads")), "its removal")
    assert job.process.poll() is None
