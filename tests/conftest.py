import fcntl
import os
import signal
import subprocess

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("harness")

from harness import FLIGHTREC, SUPPORT, Lab  # noqa: E402

from flightrec.analysis import own_errors  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")

# `nohup` and a shell's `&` leave these ignored, which jobs would inherit. A handler is not inherited.
for _number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(_number) == signal.SIG_IGN:
        signal.signal(_number, lambda *_: None)


@pytest.fixture(scope="session")
def faults(tmp_path_factory):
    """The path of tests/support/faults.c, compiled."""
    library = tmp_path_factory.mktemp("native") / "libfaults.so"
    source = SUPPORT / "faults.c"
    subprocess.run(["cc", "-g", "-shared", "-fPIC", "-pthread", "-o", library, source], check=True)
    return str(library)


@pytest.fixture(scope="session")
def native_cache(tmp_path_factory):
    """A cache in which doctor has built the native tap, once for all workers."""
    base = tmp_path_factory.getbasetemp()
    cache = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"
    with cache.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not list(cache.glob("flightrec/tap-*")):
            strict = Lab(base).environment(XDG_CACHE_HOME=str(cache), CC="cc -Werror", CXX="c++ -Werror")
            said = subprocess.run(
                [FLIGHTREC, "doctor"], cwd=base, env=strict, capture_output=True, text=True, check=True
            )
            assert "ok      The native tap" in said.stdout, said.stdout
    return cache


@pytest.fixture(params=["python", "native"])
def kernel(request, lab):
    """Runs a test with each of the tap's kernels."""
    if request.param == "native":
        lab.cache = request.getfixturevalue("native_cache")
    return request.param


@pytest.fixture(autouse=True)
def analysis_errors(monkeypatch):
    """The analysis outlives its own errors, so a test would not see them otherwise. One that wants any takes it out."""
    errors, describe = [], own_errors.describe
    monkeypatch.setattr(own_errors, "describe", lambda error: errors.append(error) or describe(error))
    yield errors
    if errors:
        raise errors[0]


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path)
    yield lab
    for job in lab.jobs:
        job.end()
    for job in lab.jobs:
        assert "so its opinion is missing" not in job.stderr
