"""Calls on a file system that may hang."""

import contextlib
import threading

import pytest
from harness import wait_until

from flightrec.agent.deadline import Deadline


def test_a_call_gives_its_result_or_raises_its_error():
    deadline = Deadline(30)

    assert deadline.call(lambda: "content") == "content"
    with pytest.raises(ZeroDivisionError):
        deadline.call(lambda: 1 / 0)


def test_no_call_is_made_while_an_earlier_one_hangs():
    deadline = Deadline(0.01)
    file_system_answers = threading.Event()
    was_called = threading.Event()

    def call_is_made():
        with contextlib.suppress(TimeoutError):
            deadline.call(was_called.set)
        return was_called.is_set()

    with pytest.raises(TimeoutError, match=r"no answer in 0\.01 s"):
        deadline.call(file_system_answers.wait)
    assert not call_is_made()

    file_system_answers.set()
    wait_until(call_is_made, "calls to be made again")
