"""The collector's decisions, in orders of events that real nodes bring about too rarely to test."""

import os

import pytest
from evidence_builder import counter, group, rank

from flightrec.collector.audience import Audience
from flightrec.collector.nodes import Nodes
from flightrec.collector.requests import Requests
from flightrec.collector.roll_call import RollCall
from flightrec.collector.triage import Triage
from flightrec.runtime.folder import Job
from flightrec.transport.messages import Heartbeat, NodeCapture, TakeCapture

BOTH = group([0, 1])
TIMEOUT_S = 2.0


def at_call(number, entered, completed):
    return rank(number, counter(BOTH, entered, completed), size=2)


class TwoNodes:
    """A collector's triage with a clock of its own. It stands in for the link too."""

    def __init__(self, out, on_hang="report"):
        self.job = Job("job", os.fsencode(out), TIMEOUT_S, on_hang, 5.0)
        self.nodes, self.now, self.sent, self.opened = Nodes(), 1.0, [], []
        self.triage = Triage(
            self.job, self.nodes, Requests(self, self.nodes), Audience(self), RollCall(TIMEOUT_S), self.opened.append
        )

    def send_to_all(self, peers, message):
        self.sent.append(message)

    def beat(self, *ranks):
        self.now += 0.25
        for process in ranks:
            name = f"n{process.rank}"
            beat = Heartbeat(name, name, self.job, (process,), wrapped=False)
            self.triage.heard(returned=self.nodes.hear(name.encode(), beat, self.now))
        self.triage.act(self.now, self.now, ending=False)

    def answer(self, request, process):
        self.triage.hear(f"n{process.rank}".encode(), NodeCapture(request.request, (process,), TIMEOUT_S), self.now)

    def stall_until_captured(self, *ranks):
        for _ in range(100):
            self.sent.clear()
            self.beat(*ranks)
            for request in (message for message in self.sent if isinstance(message, TakeCapture)):
                if request.depth == "stall":
                    return request
                for process in ranks:
                    self.answer(request, process)
        pytest.fail("the stall was never captured")


@pytest.fixture
def job(tmp_path):
    return TwoNodes(tmp_path)


def test_a_stall_that_ends_with_the_job_before_every_node_has_answered_is_no_incident(job, tmp_path):
    waiter, late = at_call(0, 1, 0), at_call(1, 0, 0)
    job.answer(job.stall_until_captured(waiter, late), waiter)

    job.beat(at_call(0, 9, 9), at_call(1, 9, 9))
    job.nodes.hang_up([b"n1"])
    job.beat(at_call(0, 9, 9))

    assert not job.triage.busy
    assert job.opened == []
    assert list(tmp_path.rglob("verdict.json")) == []


def test_a_stall_that_lasts_is_filed_though_a_node_leaves_without_answering(job):
    waiter, late = at_call(0, 5, 4), at_call(1, 4, 4)
    job.answer(job.stall_until_captured(waiter, late), waiter)

    job.nodes.hang_up([b"n1"])
    for _ in range(40):
        job.sent.clear()
        job.beat(waiter)
        for request in (message for message in job.sent if isinstance(message, TakeCapture)):
            job.answer(request, waiter)

    (case,) = job.opened
    assert [(culprit.rank, culprit.cause) for culprit in case.verdict.culprits] == [(1, "exited")]
