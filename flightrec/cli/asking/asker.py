"""Chooses the route by which a question reaches a job's collector."""

import argparse
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

from flightrec import transport
from flightrec.cli.asking.by_files import ask_through_files
from flightrec.cli.asking.by_socket import ask_on_this_host, ask_over_tcp
from flightrec.cli.asking.deadlines import POLL_S, START_DEADLINE_S
from flightrec.cli.live_jobs import LocalJob, choose_job
from flightrec.cli.secret import required_secret
from flightrec.runtime import Job, Runtime
from flightrec.transport import Message, Rendezvous

_Answer = TypeVar("_Answer")


class Asker(Protocol):
    def ask(self, question: Message, answer_type: type[_Answer]) -> _Answer:
        """Returns the collector's answer. Raises InputError, with the reason, if none comes."""


def asker_for(options: argparse.Namespace) -> Asker:
    """Returns an asker for the job that --collector, --out and --job choose."""
    if options.collector is not None:
        return _AddressAsker(options.collector, required_secret())
    job = choose_job(options.out, options.job)
    if isinstance(job, LocalJob):
        return LocalAsker(job.runtime)
    return _RemoteAsker(job.folder)


@dataclass(frozen=True)
class _AddressAsker:
    """Asks the collector at the address that the user has given."""

    collector: tuple[str, int]
    secret: str

    def ask(self, question: Message, answer_type: type[_Answer]) -> _Answer:
        return ask_over_tcp(self.collector, self.secret, question, answer_type)


@dataclass(frozen=True)
class _RemoteAsker:
    """Asks a job that has no process on this host."""

    job_folder: Path

    def ask(self, question: Message, answer_type: type[_Answer]) -> _Answer:
        return ask_through_files(self.job_folder, question, answer_type)


@dataclass(frozen=True)
class LocalAsker:
    """Asks a job that has processes on this host. Its collector may be on any node, and may move between questions."""

    runtime: Runtime

    def ask(self, question: Message, answer_type: type[_Answer]) -> _Answer:
        job = self.runtime.job()
        if self._loses_election(job):
            return ask_through_files(job.folder, question, answer_type)
        if job.collector is not None and not self.runtime.marked("elected"):
            return ask_over_tcp(job.collector, self.runtime.secret(), question, answer_type)
        return ask_on_this_host(self.runtime, job.name, question, answer_type)

    def _loses_election(self, job: Job) -> bool:
        """Waits until the collector's node is known, and returns whether another node has claimed it under --out."""
        deadline = time.monotonic() + START_DEADLINE_S
        while not self.runtime.marked("elected") and time.monotonic() < deadline:
            if self._is_claimed_by_another_node(job):
                return True
            if _is_collector_address_elsewhere(job):
                return False
            time.sleep(POLL_S)
        return False

    def _is_claimed_by_another_node(self, job: Job) -> bool:
        try:
            _, claim = Rendezvous(job.folder).latest_claim()
        except OSError:
            return False
        return claim is not None and claim.place != self.runtime.place


def _is_collector_address_elsewhere(job: Job) -> bool:
    """Returns whether the job has a --collector at which this node cannot listen, so that it will never be elected."""
    if job.collector is None:
        return False
    host, port = job.collector
    return transport.where_to_listen(host, port) is None
