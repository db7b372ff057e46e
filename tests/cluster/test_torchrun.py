import json

from cluster_checks import analyzed, culprit_hosts, culprit_ranks, exit_statuses
from harness import FLIGHTREC, culprits, wait_until, waiters
from hosts import CRASH, HANG, STEADY, after_some_steps, torchrun_on, train

SECRET = {"FLIGHTREC_SECRET": "correct horse"}
ELASTIC = ("--rdzv-backend", "c10d", "--rdzv-endpoint", "n1:29400", "--rdzv-id", "x")


def test_wrappers_find_each_other_through_a_shared_out(net, lab):
    script = train(lab, HANG.format(rank=3))
    flags = "--timeout", "3", "--on-hang", "kill"
    jobs = [node.run(lab, torchrun_on(n, script, ranks=2), *flags) for n, node in enumerate(net.nodes)]

    assert exit_statuses(jobs) == [124, 124]
    verdict = jobs[0].verdict()
    assert culprit_hosts(verdict) == [(3, "n2")]
    assert waiters(verdict) == {("all_reduce", 0, 1, 2)}
    assert [path.name for path in jobs[0].out.glob("*/*")] == ["incident-001"]
    for job, node in zip(jobs, net.nodes, strict=True):
        assert "flightrec: HANG. Rank 3" in job.stderr
        assert job.stderr.count("recording 4 of 4 ranks") == 1
        assert node.is_clean()


def test_wrappers_find_each_other_through_collector_and_a_secret(net, lab):
    script = train(lab, after_some_steps(CRASH.format(rank=1)))
    jobs = [
        node.run(lab, torchrun_on(n, script), "--collector", "n1:7000", "--out", node.name, env=SECRET)
        for n, node in enumerate(net.nodes)
    ]
    jobs[1].prints("recording 2 of 2 ranks")
    asked = net.login.flightrec(lab, "collect", "--collector", "n1:7000", "--json", env=SECRET)
    assert json.loads(asked.stdout)["kind"] == "healthy"
    for job in jobs:
        for process in job.processes():
            assert SECRET["FLIGHTREC_SECRET"] not in " ".join(process.cmdline())

    jobs[1].release("crash")
    jobs[1].release("now")
    assert all(job.wait() == 1 for job in jobs)

    verdict = analyzed(lab, "n1")
    assert verdict["kind"] == "crash"
    assert culprits(verdict) == {1: lab.line("the fault")}
    assert not (lab.folder / "n2").exists()
    assert all("flightrec: CRASH. Rank 1" in job.stderr for job in jobs)


def test_a_collector_may_stand_on_a_host_of_its_own(net, lab):
    collector = net.login.start(lab, [FLIGHTREC, "collector", "--collector", "login:7000", "--out", "here"], SECRET)
    script = train(lab, HANG.format(rank=0))
    flags = "--collector", "login:7000", "--timeout", "3", "--on-hang", "kill"
    jobs = [node.run(lab, torchrun_on(n, script), *flags, env=SECRET) for n, node in enumerate(net.nodes)]

    assert [job.wait() for job in (*jobs, collector)] == [124, 124, 0]
    assert culprit_ranks(analyzed(lab, "here")) == [0]


def test_a_node_with_another_secret_is_refused_and_the_job_goes_on(net, lab):
    script = train(lab, STEADY)
    jobs = [
        node.run(lab, torchrun_on(n, script), "--collector", "n1:7000", env={"FLIGHTREC_SECRET": node.name})
        for n, node in enumerate(net.nodes)
    ]
    jobs[0].prints("refused a peer")
    jobs[0].prints("recording 1 of 2 ranks")
    asked = net.login.flightrec(lab, "collect", "--collector", "n1:7000", env=SECRET)
    jobs[0].release()

    assert asked.returncode == 2
    assert "does not accept this secret" in asked.stderr
    assert exit_statuses(jobs) == [0, 0]
    assert jobs[0].incidents() == []


def test_each_attempt_is_analysed_by_itself(net, lab):
    script = train(
        lab,
        """
        second = os.path.exists("failed")
        step()
        if not second and os.uname().nodename == "n2":
            open("failed", "w").close()
            raise ValueError("first attempt")  # the crash
        if second and os.uname().nodename == "n1":
            time.sleep(600)  # the hang
        step()
        """,
    )
    options = *ELASTIC, "--max-restarts", "3"
    env = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}  # Or Gloo may find the first attempt's addresses in it.
    jobs = [n.run(lab, torchrun_on(i, script, *options), "--timeout", "4", env=env) for i, n in enumerate(net.nodes)]

    first = jobs[0].verdict(1)
    second = jobs[0].verdict(2)

    def places(verdict):
        return [(culprit["host"], culprit["site"]["line"]) for culprit in verdict["culprits"]]

    assert first["kind"] == "crash"
    assert places(first) == [("n2", lab.line("the crash"))]
    assert second["kind"] == "hang"
    assert places(second) == [("n1", lab.line("the hang"))]
    assert first["attempt"] == 0 < second["attempt"]
    assert second["waiting"][0]["seq"] == 3


def test_two_jobs_in_one_folder_never_merge(net, lab):
    script = train(lab, STEADY)
    jobs = []
    for port in ("29500", "29501"):
        for n, node in enumerate(net.nodes):
            options = ("--node-rank", str(n), "--master-addr", "n1", "--master-port", port)
            jobs.append(node.run(lab, torchrun_on(n, script, *options)))
    for job in jobs:
        job.prints("recording 2 of 2 ranks")
    assert sum(len(job.daemons("collector")) for job in jobs) == 2
    jobs[0].release()

    assert exit_statuses(jobs) == [0] * 4
    wait_until(lambda: not list(jobs[0].out.glob("*")), "the rendezvous folders to go")


def test_the_jobs_own_port_is_not_taken_for_the_collector(net, lab):
    script = train(lab, STEADY)
    jobs = [n.run(lab, torchrun_on(i, script), "--collector", "n1:29500", env=SECRET) for i, n in enumerate(net.nodes)]
    jobs[0].prints("recording 2 of 2 ranks")
    jobs[0].release()

    assert exit_statuses(jobs) == [0, 0]
    assert "--collector needs another port" in jobs[0].stderr


def test_a_collector_that_never_answers_is_warned_of(net, lab):
    job = net.n2.run(lab, ["sh", "-c", "until [ -e go ]; do sleep 0.1; done"], "--collector", "n1:7000", env=SECRET)
    job.prints("no collector at n1:7000 has answered")
    job.release()

    assert job.wait() == 0
