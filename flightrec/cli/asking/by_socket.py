"""Asks a collector over a socket: its Unix socket on this host, or its TCP port."""

import contextlib
import time
from collections.abc import Callable
from typing import TypeVar

from flightrec import transport
from flightrec.cli.asking.deadlines import ANSWER_DEADLINE_S, START_DEADLINE_S
from flightrec.evidence.errors import InputError
from flightrec.runtime import Daemon, Runtime
from flightrec.transport import Client, Message

_Answer = TypeVar("_Answer")

_DAEMONS: tuple[Daemon, ...] = ("agent", "collector")

_WAIT_STEP_S = 0.25

# A collector that has not let a client in after this long has another secret.
_HANDSHAKE_S = 3.0

# With no wrapper to start it again, a daemon that has been missing for this long is taken for dead.
_UNTENDED_DEADLINE_S = 1.0


def ask_on_this_host(runtime: Runtime, job_name: str, question: Message, answer_type: type[_Answer]) -> _Answer:
    def find_problem(waited_s: float) -> str | None:
        return _problem_with_daemons(runtime, job_name, waited_s)

    return _ask(
        Client(runtime.address),
        question,
        answer_type,
        find_problem=find_problem,
        whose=f"job {job_name}",
    )


def ask_over_tcp(collector: tuple[str, int], secret: str, question: Message, answer_type: type[_Answer]) -> _Answer:
    host, port = collector
    address = transport.first_to_answer(transport.resolve(host), port)
    if address is None:
        raise InputError(f"no collector answers at {host}:{port}. Check the address, and that the job still runs.")
    client = Client(transport.tcp_address(address, port), transport.keys_of(secret))

    def find_problem(waited_s: float) -> str | None:
        if waited_s > _HANDSHAKE_S and not client.admitted:
            return f"the collector at {host}:{port} does not accept this secret."
        return None

    return _ask(
        client,
        question,
        answer_type,
        find_problem=find_problem,
        whose=f"{host}:{port}",
    )


def _ask(
    client: Client,
    question: Message,
    answer_type: type[_Answer],
    *,
    find_problem: Callable[[float], str | None],
    whose: str,
) -> _Answer:
    """Sends the question and waits for its answer, until `find_problem` gives a reason why none will come."""
    started_at = time.monotonic()
    with contextlib.closing(client):
        client.send(question)
        while True:
            waited_s = time.monotonic() - started_at
            if waited_s >= ANSWER_DEADLINE_S:
                raise InputError(f"the collector of {whose} gave no answer in {ANSWER_DEADLINE_S:g} s. Is it stopped?")
            # The socket is read once more after a problem is seen, since a collector may answer and then leave.
            problem = find_problem(waited_s)
            client.wait(_WAIT_STEP_S)
            for message in client.received():
                if isinstance(message, answer_type):
                    return message
            if problem is not None:
                raise InputError(problem)


def _problem_with_daemons(runtime: Runtime, job_name: str, waited_s: float) -> str | None:
    if runtime.has_ended() and runtime.daemon("collector") is None:
        return f"job {job_name} ended before it could be captured."
    has_wrapper = any(wrapper.is_alive() for wrapper in runtime.members("wrapper"))
    deadline_s = START_DEADLINE_S if has_wrapper else _UNTENDED_DEADLINE_S
    for daemon in _DAEMONS:
        if runtime.daemon(daemon) is None and waited_s > deadline_s:
            return f"the {daemon} of job {job_name} has died. Start one: `flightrec {daemon} --job {job_name} &`."
    return None
