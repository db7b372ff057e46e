"""Asks a collector through files in its rendezvous folder. A login node often cannot reach a compute node's ports."""

import secrets
import time
from pathlib import Path
from typing import TypeVar

from flightrec import transport
from flightrec.cli.asking.deadlines import ANSWER_DEADLINE_S, POLL_S, START_DEADLINE_S
from flightrec.cli.live_jobs import read_heartbeat
from flightrec.evidence.errors import InputError
from flightrec.transport import ANSWER_PREFIX, QUESTION_PREFIX, Message, Rendezvous

_Answer = TypeVar("_Answer")


def ask_through_files(job_folder: Path, question: Message, answer_type: type[_Answer]) -> _Answer:
    rendezvous = Rendezvous(job_folder)
    token = secrets.token_hex(8)
    question_file = QUESTION_PREFIX + token
    answer_file = ANSWER_PREFIX + token
    try:
        rendezvous.put(question_file, transport.encode(question))
        return _wait_for_answer(rendezvous, answer_file, answer_type)
    except OSError as error:
        raise InputError(f"cannot ask job {job_folder.name} through {rendezvous.path}: {error.strerror}.") from None
    finally:
        rendezvous.drop(question_file)
        rendezvous.drop(answer_file)


def _wait_for_answer(rendezvous: Rendezvous, answer_file: str, answer_type: type[_Answer]) -> _Answer:
    folder = rendezvous.job_folder
    started_at = time.monotonic()
    last_heartbeat = read_heartbeat(rendezvous)
    last_heartbeat_at = started_at

    while time.monotonic() - started_at < ANSWER_DEADLINE_S:
        time.sleep(POLL_S)
        if answer_file in rendezvous.names():
            answer = transport.decode(rendezvous.get(answer_file))
            if isinstance(answer, answer_type):
                return answer

        heartbeat = read_heartbeat(rendezvous)
        if heartbeat != last_heartbeat:
            last_heartbeat = heartbeat
            last_heartbeat_at = time.monotonic()
        if time.monotonic() - last_heartbeat_at > START_DEADLINE_S:
            raise InputError(f"job {folder.name} is not running, or is suspended. Try `flightrec analyze {folder}`.")

    raise InputError(f"the collector of job {folder.name} gave no answer in {ANSWER_DEADLINE_S:g} s.")
