"""Many agents in one process, each with a CURVE connection of its own to a real collector."""

import contextlib
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import big_job
import zmq

from flightrec.evidence.packing import pack
from flightrec.evidence.records import Supplement
from flightrec.runtime import Job
from flightrec.transport import (
    CollectorHeartbeat,
    Heartbeat,
    NodeCapture,
    NodeSupplement,
    TakeCapture,
    TakeSupplement,
    decode,
    encode,
    keys_of,
)
from flightrec.transport.encoding import Shipment

JOB_NAME = "big"
SECRET = "0123456789abcdef" * 4
RANKS_A_NODE = big_job.TENSOR_SIZE
ROUND_S = 0.25
# A round pauses after this many agents, so that their messages do not all come at once.
AGENTS_BETWEEN_PAUSES = 64
# While the job moves, its heartbeats go round this many steps.
MOVING_STEPS = 3
SPARE_SOCKETS = 8
# These are plain numbers, because arithmetic on pyzmq's flag types is slower.
_READABLE = int(zmq.POLLIN)
_DO_NOT_WAIT = int(zmq.DONTWAIT)


def start_collector(out, port, **options):
    """Starts a stand-alone collector on loopback. The options go to `Popen`."""
    flags = ["--collector", f"127.0.0.1:{port}", "--out", out, "--job", JOB_NAME]
    return subprocess.Popen(
        [sys.executable, "-m", "flightrec", "collector", *flags],
        env={**os.environ, "FLIGHTREC_SECRET": SECRET},
        **options,
    )


class _Agent:
    """One node. Its messages are made beforehand, so that it takes little of the machine from the collector."""

    def __init__(self, job, numbers, size):
        self.link = None
        self.beat_due_at = None
        self.stuck_beat = _encode_heartbeat(job, numbers, size)
        self.moving_beats = []
        for steps_ago in range(1, MOVING_STEPS + 1):
            beat = _encode_heartbeat(job, numbers, size, stuck=False, step=big_job.STEP - steps_ago)
            self.moving_beats.append(beat)
        self.packed_ranks = pack(big_job.rank(number, size) for number in numbers)

    def connect(self, context, keys, port):
        self.link = context.socket(zmq.DEALER)
        self.link.curve_secretkey = keys.client_secret
        self.link.curve_publickey = keys.client_public
        self.link.curve_serverkey = keys.server_public
        self.link.immediate = True
        self.link.connect(f"tcp://127.0.0.1:{port}")

    def receive(self):
        """Yields the messages that have come."""
        while self.link.get(zmq.EVENTS) & _READABLE:
            yield decode(self.link.recv())

    def send(self, frame):
        with contextlib.suppress(zmq.Again):
            self.link.send(frame, _DO_NOT_WAIT)


class Agents:
    """The agents of a `big_job`. They report a job that moves, until `stuck` is set."""

    def __init__(self, size, out, timeout_s):
        self.stuck = False
        # These are the agents that have heard from the collector.
        self.greeted = set()
        # This has the time of the first request for a capture of each depth.
        self.asked_at = {}

        job = Job(
            name=JOB_NAME,
            out=os.fsencode(Path(out).absolute()),
            timeout_s=timeout_s,
            on_hang="report",
            hold_s=10.0,
        )
        self._agents = []
        for first in range(0, size, RANKS_A_NODE):
            self._agents.append(_Agent(job, range(first, first + RANKS_A_NODE), size))
        self._beat_interval_s = ROUND_S
        self._context = zmq.Context()

    def connect(self, port):
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        self._context.set(zmq.MAX_SOCKETS, len(self._agents) + SPARE_SOCKETS)
        keys = keys_of(SECRET)
        for agent in self._agents:
            agent.connect(self._context, keys, port)

    def close(self):
        self._context.destroy(linger=0)

    def until(self, condition, deadline_s):
        """Plays the agents until the condition holds."""
        deadline = time.monotonic() + deadline_s
        for agent in self._agents:
            agent.beat_due_at = None
        while not condition():
            assert time.monotonic() < deadline, "timed out"
            self._play_round()

    def _play_round(self):
        """Lets each agent look at its socket once, spread evenly over the round."""
        started = time.monotonic()
        for index, agent in enumerate(self._agents):
            share = index / len(self._agents)
            for message in agent.receive():
                self._obey(agent, message)
            self._beat_if_due(agent, share)
            if (index + 1) % AGENTS_BETWEEN_PAUSES == 0:
                _sleep_until(started + ROUND_S * share)
        _sleep_until(started + ROUND_S)

    def _obey(self, agent, message):
        match message:
            case CollectorHeartbeat():
                self._beat_interval_s = message.beat_s or ROUND_S
                self.greeted.add(agent)
            case TakeCapture():
                self.asked_at.setdefault(message.depth, time.monotonic())
                answer = NodeCapture(message.request, (), message.stalled_s)
                agent.send(encode(Shipment(answer, agent.packed_ranks)))
            case TakeSupplement():
                agent.send(encode(NodeSupplement(message.request, Supplement())))

    def _beat_if_due(self, agent, share):
        now = time.monotonic()
        # The first heartbeats are spread over one interval, and the later ones keep that spacing.
        if agent.beat_due_at is None:
            agent.beat_due_at = now + self._beat_interval_s * share
        if now < agent.beat_due_at:
            return

        agent.beat_due_at = max(agent.beat_due_at + self._beat_interval_s, now)
        if self.stuck:
            agent.send(agent.stuck_beat)
        else:
            intervals = int(now / self._beat_interval_s)
            agent.send(agent.moving_beats[intervals % MOVING_STEPS])


def _encode_heartbeat(job, numbers, size, **state):
    ranks = tuple(big_job.rank(number, size, whole=False, **state) for number in numbers)
    host = ranks[0].id.host
    return encode(Heartbeat(node=host, host=host, job=job, ranks=ranks))


def _sleep_until(moment):
    time.sleep(max(0.0, moment - time.monotonic()))
