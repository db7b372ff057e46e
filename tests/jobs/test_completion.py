"""Reading the recorders. The stand-in follows torch's FlightRecorderDetail.hpp; only the last test needs a GPU."""

import json
import subprocess
from types import SimpleNamespace

import pytest
from harness import culprits, python, torchrun

from flightrec.hooks import _layout as layout
from flightrec.hooks._completion import Completion
from flightrec.hooks._groups import Group
from flightrec.hooks._ring import Ring


class Recorder:
    """One group of one backend, in a process that the test plays the part of."""

    def __init__(self, folder, backend):
        self.ring, self.hazards, self.dumps = Ring(str(folder)), [], []
        self.enqueued = self.completed = -1
        self.pending = set()
        dump = "_dump_nccl_trace_json" if backend == "nccl" else "_dump_fr_trace_json"
        self.completion = Completion(self.ring, SimpleNamespace(**{dump: self.dump}), self.hazards)
        self.group = Group(self.ring, 1, self, SimpleNamespace(uid=3), backend)

    def dump(self, entries, only_active):
        self.dumps.append(entries)
        row = {"last_enqueued_collective": str(self.enqueued), "last_completed_collective": str(self.completed)}
        listed = [{"pg_id": 3, "op_id": n, "retired": n not in self.pending} for n in range(1, self.enqueued + 1)]
        return json.dumps({"pg_status": {"3": row}, **({"entries": listed} if entries else {})}).encode()

    def issue(self, *torch_seqs, recorded=True):
        for torch_seq in torch_seqs:
            self.group.collectives[layout.C_ENTERED] += 1
            self.ring.words[layout.H_CALLS] += 1
            self.group.note_return(self.group.collectives[layout.C_ENTERED], torch_seq)
            self.group.words[layout.G_TORCH_SEQ] = torch_seq
            self.enqueued = torch_seq if recorded else self.enqueued
            if self.group.searches_left:
                self.completion.link(self.group)

    def read(self, exact=False):
        if exact:
            self.ring.words[layout.H_EXACT_WANTED] = self.ring.words[layout.H_CALLS] + 1
        for _ in range(2):
            self.completion.tick([self.group])
        return self.group.collectives[layout.C_COMPLETED]


@pytest.fixture
def nccl(tmp_path):
    return Recorder(tmp_path, "nccl")


def test_torchs_numbers_become_ours_and_draining_counts_as_progress(nccl):
    nccl.issue(1, 2, 5, 6)
    assert nccl.read() == 0
    nccl.completed = 4
    assert nccl.read() == 2
    nccl.completed = 6
    assert nccl.read() == 4
    assert nccl.ring.words[layout.H_COMPLETIONS] == 2


def test_nccls_entries_are_never_asked_for(nccl):
    nccl.issue(1)
    nccl.read(exact=True)

    assert set(nccl.dumps) == {False}


def test_nothing_is_read_while_the_job_is_busy_or_a_communicator_is_being_made(nccl):
    for number in range(1, 5):
        nccl.issue(number)
        nccl.completion.tick([nccl.group])
    nccl.hazards.append(None)

    assert (nccl.read(), nccl.dumps) == (layout.UNKNOWN, [])


def test_calls_that_the_recorder_missed_stay_unknown(nccl):
    nccl.issue(1, 2, recorded=False)

    assert nccl.read() == layout.UNKNOWN


def test_counters_mixed_with_transfers_are_believed_only_when_they_meet(nccl):
    nccl.issue(1, 2)
    nccl.group.words[layout.G_MIXED], nccl.enqueued, nccl.completed = 1, 41, 40
    assert nccl.read() == layout.UNKNOWN
    nccl.completed = 41
    assert nccl.read() == 2


@pytest.mark.parametrize(("last_to_finish", "pending", "completed"), [(2, set(), 3), (3, {2}, 1)])
def test_gloos_entries_settle_what_finished_out_of_order(tmp_path, last_to_finish, pending, completed):
    gloo = Recorder(tmp_path, "gloo")
    gloo.issue(1, 2, 3)
    gloo.completed, gloo.pending = last_to_finish, pending

    assert gloo.read() == last_to_finish
    assert gloo.read(exact=True) == gloo.read() == completed
    assert gloo.dumps.count(True) == 1


@pytest.fixture(scope="session")
def gpus():
    count = int(subprocess.check_output(python("import torch; print(torch.cuda.device_count())")))
    return min(count, 2) or pytest.skip("needs a GPU")


def test_on_a_gpu_nccl_calls_are_seen_to_complete(gpus, lab, kernel):
    script = lab.write(
        "train.py",
        """
        import os, time, torch, torch.distributed as dist
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl")
        x = torch.ones(4, device="cuda")
        for step in range(9):
            if step == 5 and dist.get_rank() == 0:
                print("fault", x.sum().item(), flush=True)
                time.sleep(1000)
            dist.all_reduce(x)
        x.sum().item()
        """,
    )
    job = lab.run(torchrun(script, ranks=gpus), "--timeout", "600", env={"TORCH_FR_BUFFER_SIZE": "2000"})
    job.prints("fault")

    assert culprits(lab.collect()) == {0: lab.line("time.sleep")}
    assert {p["ring"]["channels"][1]["completed"] for p in job.evidence()[0]["processes"] if "ring" in p} == {5}
