"""The small mechanisms that keep the hooks from changing what a job does, or from slowing its start."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from flightrec import hooks
from flightrec.hooks._bytecode import cannot_recover
from flightrec.hooks._failure import reraise_if_the_jobs
from flightrec.hooks._patch import around

SLOW_MODULES = {"collections", "contextlib", "enum", "functools", "json", "re", "signal", "socket", "typing"}


def test_the_start_of_an_interpreter_imports_no_slow_module(tmp_path_factory):
    runtime = str(tmp_path_factory.mktemp("runtime"))
    environment = {
        "PYTHONPATH": str(Path(hooks.__file__).with_name("boot")),
        hooks.RUNTIME_VARIABLE: runtime,
        "RANK": "0",
        "WORLD_SIZE": "2",
    }
    # With -S, the .pth files of this environment import nothing of their own.
    command = [sys.executable, "-S", "-c", "import sys, sitecustomize; print(*sys.modules)"]

    with contextlib.closing(hooks.node.listen(runtime)):
        result = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)

    modules = set(result.stdout.split())
    assert result.stderr == ""
    assert "_flightrec_hooks._inject" in modules
    assert modules & SLOW_MODULES == set()


def test_a_hooked_builtin_does_not_bind_and_is_pickled_by_name():
    owner = SimpleNamespace(getpid=os.getpid)
    around(owner, "getpid", lambda call: -call())

    class Holder:
        getpid = owner.getpid

    assert Holder().getpid() == -os.getpid()
    assert pickle.loads(pickle.dumps(owner.getpid)) is os.getpid


def test_a_hook_sees_the_positional_arguments_and_the_original_gets_them_all():
    owner = SimpleNamespace(subtract=lambda first, second: first - second)
    around(owner, "subtract", lambda call, *args: (args, call()))

    assert owner.subtract(5, second=3) == ((5,), 2)


def raise_from_a_handler(_number, _frame):
    raise TimeoutError


def raise_from_a_handler_with_varargs(*_arguments):
    raise TimeoutError


@pytest.mark.parametrize("handler", [raise_from_a_handler, raise_from_a_handler_with_varargs])
def test_what_a_signal_handler_raises_is_the_jobs(handler):
    previous_handler = signal.signal(signal.SIGUSR2, handler)
    try:
        with pytest.raises(TimeoutError) as raised:
            signal.raise_signal(signal.SIGUSR2)
    finally:
        signal.signal(signal.SIGUSR2, previous_handler)

    with pytest.raises(TimeoutError):
        reraise_if_the_jobs(raised.value)


def test_what_an_ordinary_call_raises_is_not_the_jobs():
    with pytest.raises(TimeoutError) as raised:
        raise_from_a_handler(0, None)

    reraise_if_the_jobs(raised.value)


def test_an_except_block_that_ends_normally_recovers():
    try:
        raise ValueError
    except ValueError:
        is_doomed = cannot_recover(sys._getframe())

    assert not is_doomed


def test_a_finally_block_under_an_exception_cannot_recover():
    answers = []

    def fail():
        try:
            raise ValueError("expected")
        finally:
            answers.append(cannot_recover(sys._getframe()))

    with pytest.raises(ValueError, match="expected"):
        fail()

    assert answers == [True]
