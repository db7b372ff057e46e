"""Crashes of real ranks: the first fault is told from its echoes, in one incident."""

import json
import os
import shutil
import signal
import sys

import pytest
from harness import EXAMPLES, FLIGHTREC, ROOT, culprits, line_of, python, torchrun

from flightrec.agent.processes.kernel_log import find_oom_line

STEPS = """
    import ctypes
    for step in range(9):
        if (rank, step) == (1, 5):
            say("fault fires")
            {fault}  # the fault
        dist.barrier()  # the collective
"""


def ended(lab, job):
    """The verdict of a job that has ended, with all that must hold of any crash."""
    job.wait()
    assert len(job.incidents()) == 1, job.stderr
    verdict = job.verdict()
    assert json.loads(lab.flightrec("analyze", "--json", job.incidents()[0]).stdout) == verdict
    assert len(json.dumps(verdict, indent=2)) < 16_000
    assert "flightrec: warning" not in job.stderr
    return verdict


def followers(verdict):
    return {rank for consequence in verdict["consequences"] for rank in consequence["ranks"]}


def fields_that_hold(text, value, name=""):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from fields_that_hold(text, inner, key)
    elif isinstance(value, list):
        for inner in value:
            yield from fields_that_hold(text, inner, name)
    elif text in str(value):
        yield name


def threads_of(job, pid):
    (process,) = [p for p in job.evidence()[0]["processes"] if p["id"]["pid"] == pid]
    return process["stacks"][-1]["threads"]


def test_a_loader_worker_that_aborts_shows_its_own_stack(lab):
    script = EXAMPLES / "worker_abort.py"
    job = lab.run(torchrun(script, ranks=2))
    verdict = ended(lab, job)
    (culprit,) = verdict["culprits"]

    assert (verdict["kind"], culprits(verdict)) == ("crash", {1: line_of(script, "# the fault")})
    assert f"rank 1 (pid {culprit['pid']}): fault" in job.stdout
    assert "DataLoader worker" in verdict["summary"]
    assert (culprit["frames"][0]["function"], verdict["fault"]["signal"]) == ("decode_sample", "SIGABRT")
    assert "decoder: corrupt sample" in verdict["fault"]["output"]
    assert 1 in followers(verdict)


@pytest.mark.long
def test_the_other_thread_in_the_faulting_library_is_pointed_out(lab):
    script = EXAMPLES / "native_race.py"
    job = lab.run(torchrun(script, "--ranks", "1", ranks=2))
    verdict = ended(lab, job)

    assert culprits(verdict) == {1: line_of(script, "# the fault")}
    assert (verdict["fault"]["signal"], verdict["fault"]["address"]) == ("SIGSEGV", "0x10")
    assert (
        f"timers_run (libtoy.so), called from native_race.py:{line_of(script, '# the other')}" in verdict["evidence"][0]
    )
    innermost = {thread["frames"][0]["function"] for thread in threads_of(job, verdict["fault"]["pid"])}
    assert "timer_cancel" in innermost
    assert "flightrec_" not in (job.incidents()[0] / "evidence-001.json").read_text()
    assert "exitcode  : -11" in job.stderr


@pytest.mark.long
def test_ranks_that_abort_because_a_peer_has_gone_are_not_blamed(lab):
    job = lab.run(torchrun(EXAMPLES / "transport_fault.py"))
    verdict = ended(lab, job)

    assert list(culprits(verdict)) == [0]
    assert "release_remote_key" in verdict["summary"]
    assert verdict["fault"]["thread"] != verdict["fault"]["pid"]
    assert verdict["waiting"][0]["ranks"] == [1, 2, 3]
    assert followers(verdict) == {1, 2, 3}
    assert "cannot reach the peer" in job.stderr


@pytest.mark.long
def test_an_exception_under_a_blocked_finally_is_the_cause_of_the_hang(lab):
    script = EXAMPLES / "hidden_exception.py"
    job = lab.run(torchrun(script, "--ranks", "1", ranks=2), "--timeout", "2", "--on-hang", "kill")
    verdict = ended(lab, job)

    assert (verdict["cause"], culprits(verdict)) == ("hidden-exception", {1: line_of(script, "# the fault")})
    assert (verdict["kind"], verdict["fault"]["exception"], job.wait()) == ("crash", "KeyError", 124)


def test_an_exception_before_a_blocked_atexit_is_the_one_incident(lab):
    body = STEPS.format(fault="__import__('atexit').register(time.sleep, 1000); raise ValueError('bad batch')")
    job = lab.run(lab.ranks(2, body), "--timeout", "2", "--on-hang", "kill")
    verdict = ended(lab, job)

    assert (verdict["cause"], culprits(verdict), job.wait()) == ("exception", {1: lab.line("# the fault")}, 124)


@pytest.mark.parametrize("launch", ["record", "spawn"])
def test_an_uncaught_exception_is_seen_under_record_and_spawn(lab, launch):
    script = lab.write(
        "train.py",
        """
        import os, sys, torch, torch.distributed as dist
        from torch.distributed.elastic.multiprocessing.errors import record
        def main(rank):
            dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
            try:
                dist.barrier()
                if rank == 1:
                    raise ValueError("loss is nan")
                dist.barrier()
            finally:
                dist.destroy_process_group()
        if __name__ == "__main__":
            sys.excepthook = lambda *_: None
            if "RANK" in os.environ:
                record(main)(int(os.environ["RANK"]))
            else:
                torch.multiprocessing.spawn(main, nprocs=2)
        """,
    )
    verdict = ended(lab, lab.run(torchrun(script, ranks=2) if launch == "record" else [sys.executable, str(script)]))

    assert culprits(verdict) == {1: lab.line("raise ValueError")}
    assert (verdict["fault"]["exception"], verdict["fault"]["message"]) == ("ValueError", "loss is nan")


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.long
def test_a_worker_that_segfaults_is_charged_to_its_rank_and_its_own_handler_still_speaks(lab, method):
    script = lab.write(
        "train.py",
        f"""
        import ctypes, torch, torch.distributed as dist
        class Data(torch.utils.data.Dataset):
            def __len__(self):
                return 2
            def __getitem__(self, index):
                return ctypes.string_at(0x30, 1000)
        if __name__ == "__main__":
            dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
            list(torch.utils.data.DataLoader(Data(), num_workers=1, multiprocessing_context={method!r}))
        """,
    )
    job = lab.run([sys.executable, str(script)])
    verdict = ended(lab, job)

    assert culprits(verdict) == {0: lab.line("string_at")}
    assert (verdict["fault"]["child"], verdict["fault"]["address"]) == (True, "0x30")
    assert "Unexpected segmentation fault encountered in worker" in job.stderr


@pytest.mark.parametrize(
    ("fault", "cause", "field", "value"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", "killed", "signal", "SIGKILL"),
        ("os.kill(os.getpid(), signal.SIGTERM); time.sleep(9)", "killed", "signal", "SIGTERM"),
        ("os._exit(9)", "exited", "exit_status", 9),
        ("sys.exit(3)", "exited", "exit_status", 3),
    ],
)
def test_a_death_with_no_handler_says_who_how_and_where_it_last_was(lab, fault, cause, field, value):
    job = lab.run(lab.ranks(3, STEPS.format(fault=fault)))
    verdict = ended(lab, job)

    assert (verdict["kind"], verdict["cause"], verdict["fault"][field]) == ("crash", cause, value)
    assert culprits(verdict) == {1: lab.line("# the collective")}
    assert followers(verdict) == {0, 2}
    assert "out of memory" not in json.dumps(verdict).lower()


def test_a_rank_that_leaves_early_with_status_0_is_the_cause_of_the_errors(lab):
    verdict = ended(lab, lab.run(lab.ranks(3, STEPS.format(fault="os._exit(0)"))))

    assert (verdict["kind"], verdict["cause"], list(culprits(verdict))) == ("crash", "exited", [1])


def test_peers_that_catch_the_error_and_exit_are_not_blamed(lab):
    body = """
        dist.barrier()
        if rank == 2:
            wait_for("waiting-0"), wait_for("waiting-1")
            os._exit(1)
        try:
            work = dist.barrier(async_op=True)
            open(f"waiting-{rank}", "w")
            work.wait()
        except RuntimeError:
            os._exit(1)
    """

    assert list(culprits(ended(lab, lab.run(lab.ranks(3, body))))) == [2]


@pytest.mark.long
def test_with_no_hold_the_first_fault_is_still_named(lab):
    verdict = ended(lab, lab.run(lab.ranks(3, STEPS.format(fault="ctypes.string_at(8)")), "--hold", "0"))

    assert (list(culprits(verdict)), verdict["fault"]["signal"]) == ([1], "SIGSEGV")


def test_a_rank_that_fails_before_it_has_a_group_is_named(lab):
    code = "import os, time\nif os.environ['RANK'] == '1':\n    import no_such_module\ntime.sleep(1000)"
    verdict = ended(lab, lab.run(torchrun(lab.write("train.py", code), ranks=3)))

    assert (culprits(verdict), verdict["fault"]["exception"]) == ({1: 3}, "ModuleNotFoundError")


@pytest.mark.parametrize("fault", ["1 / 0", "__import__('ctypes').string_at(8)", "os._exit(4)"])
@pytest.mark.long
def test_when_every_rank_fails_alike_none_is_blamed(lab, fault):
    verdict = ended(lab, lab.run(lab.ranks(3, f"dist.barrier()\ntime.sleep(0.3 * rank + 0.3)\n{fault}")))

    assert (verdict["kind"], verdict["culprits"]) == ("crash", [])
    assert verdict["summary"].startswith("All ranks 0-2 failed alike")


@pytest.mark.long
def test_a_crash_after_the_work_says_that_it_was_at_exit(lab):
    body = """
        import atexit, ctypes
        dist.barrier()
        if rank == 1:
            atexit.register(ctypes.string_at, 8)
            sys.exit(0)
    """
    verdict = ended(lab, lab.run(lab.ranks(2, body)))

    assert (verdict["cause"], list(culprits(verdict))) == ("crash-at-exit", [1])
    assert "at exit" in verdict["summary"]


@pytest.mark.parametrize(
    "give_up",
    [
        "dist.barrier(group=group)",
        "threading.Timer(4, os.abort).start(); dist.barrier()",
    ],
    ids=["gloo", "abort"],
)
@pytest.mark.long
def test_a_rank_that_gives_up_waiting_is_a_waiter_in_a_hang(lab, give_up):
    body = f"""
        import datetime
        group = dist.new_group(timeout=datetime.timedelta(seconds=3))
        if rank == 1:
            wait_for("never")
        {give_up}
    """
    job = lab.run(lab.ranks(3, body), "--timeout", "600")
    verdict = job.verdict()

    assert (verdict["kind"], list(culprits(verdict))) == ("hang", [1])
    assert verdict["waiting"][0]["ranks"] == [0, 2]


def test_sigterm_leaves_a_progressing_job_its_grace_period_and_a_note(lab):
    script = lab.write(
        "train.py",
        """
        import os, signal, time, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        stop = torch.zeros(1)
        asked = []
        signal.signal(signal.SIGTERM, lambda *_: asked.append(1))
        print("training", flush=True)
        while not stop:
            stop += len(asked)
            dist.all_reduce(stop)
            time.sleep(0.01)
        print("saved", flush=True)
        os._exit(0)
        """,
    )
    job = lab.run(torchrun(script, ranks=2))
    job.prints("training", times=2)
    job.prints("recording 2 of 2")
    job.process.terminate()
    verdict = ended(lab, job)

    assert (verdict["kind"], verdict["culprits"], job.stdout.count("saved")) == ("stopped", [], 2)
    assert not any("stacks" in process for process in job.evidence()[0]["processes"])


@pytest.mark.long
def test_sigterm_to_a_stuck_job_gives_the_hang_from_the_latest_stacks(lab):
    job = lab.run(torchrun(EXAMPLES / "ddp_backward.py", ranks=2), "--timeout", "600")
    job.prints("fault at step")
    agent, seen = job.daemon("agent"), set()

    def sampled_twice():  # A sample is six runs of py-spy, and the collector has one before it asks for the next.
        seen.update(child.pid for _ in range(50) for child in agent.children())  # Each lasts only milliseconds.
        return len(seen) > 6

    job.until(sampled_twice, "two samples")
    job.process.terminate()
    verdict = ended(lab, job)

    assert (verdict["kind"], culprits(verdict)) == ("hang", {0: line_of(EXAMPLES / "ddp_backward.py", "# the fault")})


@pytest.mark.parametrize("prefix", [[], ["sh", "-c", '"$@"; exit $?', "sh"]])
@pytest.mark.parametrize(("code", "status"), [("raise KeyError(1)", 1), ("import os; os.abort()", 134)])
def test_a_job_of_one_process_is_rank_0(lab, prefix, code, status):
    job = lab.run([*prefix, sys.executable, str(lab.write("train.py", code))])

    assert (culprits(ended(lab, job)), job.wait()) == ({0: 1}, status)


def test_a_stack_overflow_shows_both_ends_of_the_stack(lab, faults):
    job = lab.run([sys.executable, str(lab.write("train.py", f"import ctypes\nctypes.CDLL({faults!r}).overflow(0)"))])
    verdict = ended(lab, job)

    assert (culprits(verdict), verdict["culprits"][0]["frames"][0]["function"], job.wait()) == ({0: 2}, "overflow", 139)
    assert "stack overflow" in " ".join(verdict["evidence"])


@pytest.mark.parametrize(("handler", "status"), [("exits", 77), ("reraises-at-once", 139), ("aborts", 134)])
def test_a_handler_that_ends_the_process_itself_does_not_hide_the_fault(lab, faults, handler, status):
    code = f"import ctypes\nlib = ctypes.CDLL({faults!r})\nlib.install({handler.encode()}, 11)\nlib.fault(11)"
    job = lab.run([sys.executable, str(lab.write("train.py", code))])
    verdict = ended(lab, job)

    assert (culprits(verdict), verdict["culprits"][0]["frames"][0]["function"]) == ({0: 4}, "fault")
    assert (verdict["fault"]["signal"], verdict["fault"]["address"], job.wait()) == ("SIGSEGV", "0x20", status)


def test_survived_faults_and_failing_helpers_are_no_incident(lab, faults):
    body = f"""
        import ctypes, subprocess
        lib = ctypes.CDLL({faults!r})
        lib.install(b"repairs", 11)
        lib.survive(100)
        assert subprocess.run([sys.executable, "-c", "import no_such_module"]).returncode == 1
        helper = subprocess.Popen(["sleep", "1000"])
        helper.kill(), helper.wait()
        dist.barrier()
    """
    job = lab.run(lab.ranks(2, body))

    assert (job.wait(), job.incidents()) == (0, [])


def test_daemon_threads_do_not_run_while_an_exception_is_held(lab):
    code = """
        import atexit, os, threading, time
        ticks = []
        def tick():
            while True:
                ticks.append(time.monotonic())
                time.sleep(0.001)
        def longest_gap():
            times = [*ticks, time.monotonic()]
            print(max(later - earlier for earlier, later in zip(times, times[1:])))
        threading.Thread(target=tick, daemon=True).start()
        atexit.register(longest_gap)
        while not (ticks and os.path.exists("go")):
            time.sleep(0.01)
        raise ValueError
    """
    job = lab.run(python(code), "--hold", "1")
    job.daemon("agent").suspend()  # So that the hold lasts its whole second.
    job.release()

    assert job.wait() == 1
    assert float(job.stdout) > 0.9


@pytest.mark.long
def test_ranks_that_all_catch_and_exit_are_not_alike(lab):
    code = """
        import sys, torch.distributed as dist
        dist.init_process_group("gloo")
        try:
            dist.barrier()
            assert dist.get_rank() != 1
            dist.barrier()
        except Exception:
            sys.exit(1)
    """

    assert list(culprits(ended(lab, lab.run(torchrun(lab.write("train.py", code), ranks=2))))) == [1]


@pytest.mark.parametrize(
    "fault",
    [
        "request = dist.irecv(torch.ones(1), 0); time.sleep(4); os.abort()",
        "raise ConnectionError('s3://bucket/nccl-bench: Connection reset by peer')",
    ],
)
@pytest.mark.long
def test_a_ranks_own_failure_is_not_taken_for_an_echo(lab, fault):
    verdict = ended(lab, lab.run(lab.ranks(2, STEPS.format(fault=fault)), "--timeout", "600"))

    assert (verdict["kind"], culprits(verdict)) == ("crash", {1: lab.line("# the fault")})


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_without_its_agent_a_process_dies_as_it_would_have(lab, number):
    code = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.02)\nos.abort()"
    job = lab.run(python(code), "--hold", "3600" if number == signal.SIGKILL else "1")
    job.daemon("agent").send_signal(number)
    job.release()

    assert job.wait() == 134
    assert job.processes() == []


def test_without_the_compiled_handler_faulthandler_serves_and_that_is_said(lab):
    package = lab.folder / "bare" / "flightrec"
    shutil.copytree(ROOT / "flightrec", package)
    for part in ("agent", "analysis", "collector", "evidence", "hooks", "readers", "reports"):
        shutil.copytree(ROOT / part, package / part, ignore=shutil.ignore_patterns("*.so"))
    # Outside the environment, because its editable install would supply the checkout's compiled module.
    libraries = next(path for path in sys.path if path.endswith("site-packages"))
    interpreter = lab.folder / "tool" / "bin" / "python"
    interpreter.parent.mkdir(parents=True)
    interpreter.symlink_to(os.path.realpath(sys.executable))
    command = [str(interpreter), "-m", "flightrec", "run", "--", str(interpreter)]
    script = lab.ranks(2, STEPS.format(fault="ctypes.string_at(8)"))[1]
    job = lab.start([*command, script], env={"PYTHONPATH": f"{package.parent}:{libraries}"})
    job.wait()

    assert job.stderr.count("fall back to faulthandler") == 1
    assert (culprits(job.verdict()), job.verdict()["fault"]["signal"]) == ({1: lab.line("# the fault")}, "SIGSEGV")


def test_out_of_memory_is_said_on_the_cgroups_word_with_the_trend(lab):
    """The cgroup is a stand-in, mounted for the job alone: no test may make the host run out of memory."""
    if not lab.isolated:
        pytest.skip("needs a mount namespace")
    for name in ("memory.events", "memory/memory.oom_control"):
        lab.write(f"cgroup/{name}", "oom_kill 0\n")
    body = """
        kept = []
        for step in range(30):
            kept += [torch.ones(1 << 20)] * rank
            time.sleep(0.1)
            dist.barrier()
        if rank == 1:
            for name in ("memory.events", "memory/memory.oom_control"):
                with open(f"cgroup/{name}", "w") as file:
                    file.write("oom_kill 1")
            os.kill(os.getpid(), signal.SIGKILL)
        dist.barrier()
    """
    mounted = ["sh", "-c", 'mount --bind cgroup /sys/fs/cgroup && exec "$@"', "sh"]
    verdict = ended(lab, lab.start([*mounted, FLIGHTREC, "run", "--", *lab.ranks(2, body)]))

    assert (verdict["cause"], list(culprits(verdict))) == ("out-of-memory", [1])
    assert any("resident memory went from" in line for line in verdict["evidence"])


def test_the_kernels_log_counts_only_for_that_pid_and_only_lately():
    line = b"3,900,%d,-;Memory cgroup out of memory: Killed process %d (python) total-vm:9kB\n"
    records = [line % (100_000_000, 41), line % (995_000_000, 4120)]

    assert find_oom_line(iter(records), 4120, now=1000).endswith("Killed process 4120 (python)")
    assert find_oom_line(iter(records), 41, now=1000) == ""


@pytest.mark.parametrize("handler", ["itself", "its caller"])
def test_the_back_off_of_a_retry_is_no_crash(lab, handler):
    body = f"""
        def fetch():
            for attempt in range(2):
                try:
                    if not os.path.exists("go"):
                        raise ConnectionError("refused")
                    return
                except ConnectionError:
                    wait_for("go")
                    {"if attempt == 0: continue" if handler == "itself" else ""}
                    raise
        try:
            rank and fetch()
        except {"KeyError" if handler == "itself" else "OSError"}:
            fetch()
        dist.barrier()
    """
    job = lab.run(lab.ranks(2, body), "--timeout", "2")
    verdict = job.verdict()
    job.release()

    assert (verdict["kind"], list(culprits(verdict)), job.wait()) == ("hang", [1], 0)


def test_a_script_that_was_edited_after_the_start_is_not_quoted(lab):
    job = lab.run(lab.ranks(2, "wait_for('go')\nassert rank == 0  # the fault\ndist.barrier()"))
    job.pid_of_rank(0), job.pid_of_rank(1)
    line, script = lab.line("the fault"), lab.folder / "train.py"
    script.write_text("the new text\n" * 100)
    os.utime(script, (0, 0))  # As `rsync` or `cp -p` would leave it.
    job.release()
    job.wait()

    assert culprits(job.verdict()) == {1: line}
    # Python's own traceback quotes the new text. That is kept as what it is, the job's output, and nowhere else.
    assert set(fields_that_hold("the new text", [job.verdict(), job.evidence()])) <= {"output"}
    report = (job.incidents()[0] / "report.txt").read_text().splitlines()
    assert all(text.lstrip().startswith("| ") for text in report if "the new text" in text)
    assert "train.py has changed since the job started" in " ".join(job.verdict()["evidence"])


@pytest.mark.parametrize(("clean_up", "kind"), [("finally", "crash"), ("except ValueError", "hang")])
def test_without_its_source_a_blocked_clean_up_is_still_told_from_a_recovery(lab, clean_up, kind):
    body = f"""
        if rank == 1:
            os.chmod(__file__, 0o755)
            try:
                raise ValueError("bad batch")  # the fault
            {clean_up}:
                wait_for("never")
        dist.barrier()
    """
    verdict = lab.run(lab.ranks(2, body), "--timeout", "2").verdict()

    assert (verdict["kind"], list(culprits(verdict))) == (kind, [1])
    if kind == "crash":
        assert (verdict["fault"]["exception"], culprits(verdict)) == ("ValueError", {1: lab.line("the fault")})


@pytest.mark.parametrize("fault", ["raise KeyError(1)", "os.abort()"])
def test_a_script_that_its_shell_stages_before_it_becomes_python_is_quoted(lab, fault):
    lab.write("source.py", f"import os\n{fault}  # the fault")
    job = lab.run(["sh", "-c", f"sleep 0.2; cp source.py train.py; exec {sys.executable} train.py"])
    job.wait()

    assert "source" in fields_that_hold("# the fault", job.evidence())
    assert "has changed" not in json.dumps(job.verdict())


def test_a_bus_error_names_the_file_that_was_mapped(lab):
    code = """
        import mmap
        with open("shard 1.bin", "w+b") as file:
            file.truncate(1 << 16)
            samples = mmap.mmap(file.fileno(), 0)
            file.truncate(0)
        samples[1 << 15]
    """
    verdict = ended(lab, lab.run(python(code)))

    assert verdict["fault"]["signal"] == "SIGBUS"
    assert verdict["next_steps"][0].startswith(f"Check {lab.folder}/shard 1.bin: it was cut short")
