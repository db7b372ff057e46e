"""Many agents in one process, each with a CURVE connection of its own to a real collector."""

import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import big_job
import zmq

from flightrec.evidence.packing import pack
from flightrec.runtime import Job
from flightrec.transport.encoding import Shipment, decode, encode
from flightrec.transport.keys import keys_of
from flightrec.transport.messages import (
    CollectorHeartbeat,
    Heartbeat,
    NodeCapture,
    NodeSupplement,
    Supplement,
    TakeCapture,
    TakeSupplement,
)

SECRET = "0123456789abcdef" * 4
BEAT_S = 0.25


def start_collector(out, port, **options):
    command = [sys.executable, "-m", "flightrec", "collector", "--collector", f"127.0.0.1:{port}", "--out", out]
    return subprocess.Popen([*command, "--job", "big"], env={**os.environ, "FLIGHTREC_SECRET": SECRET}, **options)


class Agents:
    """Every message is made beforehand, so that they take little of the machine from the collector."""

    def __init__(self, size, out, timeout_s):
        job = Job("big", os.fsencode(Path(out).absolute()), timeout_s, "report", 10.0)
        nodes = [range(first, first + 8) for first in range(0, size, 8)]

        def beats(**state):
            everyone = [tuple(big_job.rank(n, size, whole=False, **state) for n in node) for node in nodes]
            return [encode(Heartbeat(ranks[0].id.host, ranks[0].id.host, job, ranks)) for ranks in everyone]

        self._moving = [beats(stuck=False, step=big_job.STEP - n) for n in (1, 2, 3)]
        self._stuck = beats()
        self._packed = [pack(big_job.rank(n, size) for n in node) for node in nodes]
        self._links, self._beat_s = [], BEAT_S
        self.stuck = False
        self.greeted = set()
        self.asked_at = {}  # By depth.

    def connect(self, port):
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
        self._context, keys = zmq.Context(), keys_of(SECRET)
        self._context.set(zmq.MAX_SOCKETS, len(self._stuck) + 8)
        for _ in self._stuck:
            link = self._context.socket(zmq.DEALER)
            link.curve_secretkey, link.curve_publickey = keys.client_secret, keys.client_public
            link.curve_serverkey, link.immediate = keys.server_public, True
            link.connect(f"tcp://127.0.0.1:{port}")
            self._links.append(link)

    def close(self):
        self._context.destroy(linger=0)

    def until(self, condition, deadline_s):
        """Each looks at its socket four times a second, and their heartbeats are spread evenly."""
        give_up, count, due = time.monotonic() + deadline_s, len(self._links), {}
        while not condition():
            assert time.monotonic() < give_up, "timed out"
            started = time.monotonic()
            for index, link in enumerate(self._links):
                self._obey(index, link)
                if (now := time.monotonic()) >= due.setdefault(index, now + self._beat_s * index / count):
                    due[index] = max(due[index] + self._beat_s, now)
                    moving = self._moving[int(now / self._beat_s) % len(self._moving)]
                    self._send(link, (self._stuck if self.stuck else moving)[index])
                if index % 64 == 63:
                    time.sleep(max(0.0, started + BEAT_S * index / count - time.monotonic()))
            time.sleep(max(0.0, started + BEAT_S - time.monotonic()))

    def _obey(self, index, link):
        while link.get(zmq.EVENTS) & 1:
            message = decode(link.recv())
            if isinstance(message, CollectorHeartbeat):
                self._beat_s = message.beat_s or BEAT_S
                self.greeted.add(index)
            elif isinstance(message, TakeCapture):
                self.asked_at.setdefault(message.depth, time.monotonic())
                answer = NodeCapture(message.request, (), message.stalled_s)
                self._send(link, encode(Shipment(answer, self._packed[index])))
            elif isinstance(message, TakeSupplement):
                self._send(link, encode(NodeSupplement(message.request, Supplement())))

    @staticmethod
    def _send(link, frame):
        try:  # noqa: SIM105
            link.send(frame, 1)
        except zmq.Again:
            pass
