"""Putting a question to a live job's collector: on this host, over TCP, or through its board."""

import argparse
import contextlib
import secrets
import time
from collections.abc import Callable
from typing import Protocol, TypeVar

from flightrec import transport
from flightrec.cli.live import Found, find_jobs, only
from flightrec.cli.secret import required_secret
from flightrec.evidence.errors import InputError
from flightrec.runtime import Runtime
from flightrec.transport import Client, Message, Rendezvous, decode, encode, keys_of, tcp_address

_DEADLINE_S = 90.0
_STARTING_S = 5.0
_POLL_S = 0.1

_Answer = TypeVar("_Answer")


class Asker(Protocol):
    def __call__(self, question: Message, kind: type[_Answer], /) -> _Answer: ...


def asker(options: argparse.Namespace, found: Found | None = None) -> Asker:
    """For the job that was `found`, or else the one that the options choose."""
    if found is None and options.collector is not None:
        return lambda question, kind: _ask_at(
            options.collector[0], options.collector[1], required_secret(), question, kind
        )
    jobs = [found] if found else find_jobs(options.out, options.job, anywhere=True)
    job = only(jobs if len(jobs) < 2 else _living(jobs), options.out, options.job)
    return lambda question, kind: _ask(job, question, kind)


def _living(jobs: list[Found]) -> list[Found]:
    """A job that was killed outright leaves its board behind."""
    beats = {job: Rendezvous(job.folder).get("beat") for job in jobs if job.runtime is None}
    time.sleep(2.0 if beats else 0)
    return [job for job in jobs if job not in beats or Rendezvous(job.folder).get("beat") != beats[job]]


def _ask(found: Found, question: Message, kind: type[_Answer]) -> _Answer:
    runtime, name = found.runtime, found.folder.name
    if runtime is None:
        return _ask_by_board(Rendezvous(found.folder), question, kind)
    job, deadline = runtime.job(), time.monotonic() + _STARTING_S
    while not runtime.marked("elected") and time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            if (ticket := Rendezvous(job.folder).ticket()[1]) and ticket.place != runtime.place:
                return _ask_by_board(Rendezvous(job.folder), question, kind)
        if job.collector is not None and transport.where_to_listen(*job.collector) is None:
            break
        time.sleep(_POLL_S)
    if job.collector is not None and not runtime.marked("elected"):
        return _ask_at(*job.collector, runtime.secret(), question, kind)
    return _ask_over(
        Client(runtime.address), lambda waited_s: _trouble(runtime, name, waited_s), f"job {name}", question, kind
    )


def _trouble(runtime: Runtime, name: str, waited_s: float) -> str:
    if runtime.ended() and runtime.daemon("collector") is None:
        return f"job {name} ended before it could be captured."
    for daemon in ("agent", "collector"):
        untended = not any(wrapper.alive() for wrapper in runtime.members("wrapper"))
        if runtime.daemon(daemon) is None and waited_s > (1.0 if untended else _STARTING_S):
            return f"the {daemon} of job {name} has died. Start one: `flightrec {daemon} --job {name} &`."
    return ""


def _ask_at(host: str, port: int, secret: str, question: Message, kind: type[_Answer]) -> _Answer:
    if (address := transport.first_to_answer(transport.resolved(host), port)) is None:
        raise InputError(f"no collector answers at {host}:{port}. Check the address, and that the job still runs.")
    link = Client(tcp_address(address, port), keys_of(secret))
    refused = f"the collector at {host}:{port} does not accept this secret."
    return _ask_over(
        link, lambda waited_s: refused if waited_s > 3 and not link.admitted else "", f"{host}:{port}", question, kind
    )


def _ask_over(
    link: Client, trouble: Callable[[float], str], whose: str, question: Message, kind: type[_Answer]
) -> _Answer:
    started = time.monotonic()
    with contextlib.closing(link):
        link.send(question)
        while (waited_s := time.monotonic() - started) < _DEADLINE_S:
            problem = trouble(waited_s)
            link.wait(0.25)
            for message in link.received():
                if isinstance(message, kind):
                    return message
            if problem:
                raise InputError(problem)
    raise InputError(f"the collector of {whose} gave no answer in {_DEADLINE_S:g} s. Is it stopped?")


def _ask_by_board(board: Rendezvous, question: Message, kind: type[_Answer]) -> _Answer:
    """By files, because a login node often cannot reach a compute node's ports."""
    token, name = secrets.token_hex(8), board.job_folder.name
    started = changed_at = time.monotonic()
    beat = board.get("beat")
    try:
        board.put(f"ask-{token}", encode(question))
        while time.monotonic() - started < _DEADLINE_S:
            time.sleep(_POLL_S)
            if f"answer-{token}" in board.names() and isinstance(got := decode(board.get(f"answer-{token}")), kind):
                return got
            if (latest := board.get("beat")) != beat:
                beat, changed_at = latest, time.monotonic()
            if time.monotonic() - changed_at > _STARTING_S:
                raise InputError(
                    f"job {name} is not running, or is suspended. Try `flightrec analyze {board.job_folder}`."
                )
    except OSError as error:
        raise InputError(f"cannot ask job {name} through {board.path}: {error.strerror}.") from None
    finally:
        board.drop(f"ask-{token}")
        board.drop(f"answer-{token}")
    raise InputError(f"the collector of job {name} gave no answer in {_DEADLINE_S:g} s.")
