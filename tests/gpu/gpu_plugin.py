"""pytest's side of `run.py`: it puts the most telling tests first, keeps to the time, and keeps what they capture."""

import contextlib
import time
from collections import Counter
from pathlib import Path

import pytest
from gpu_results import DIFFERS, FAILED, NOT_REACHED, PASSED, SKIPPED, Outcome, Results

_KERNELS = ("native", "python")
_OUT_OF_TIME = "the time is up"


def pytest_addoption(parser):
    parser.addoption("--gpu-results", type=Path, help="the folder of results")
    parser.addoption("--gpu-part", help="the name that the summary gives these tests")
    parser.addoption("--skip-first", type=int, default=0, help="how many tests an earlier run has reached")
    parser.addoption("--last-start", type=float, help="no test starts after this Unix time")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    items[:] = most_telling_first(items)[config.getoption("skip_first") :]
    # Every worker collects the same tests, and none runs one before all have collected.
    for item in items:
        _record(config, item, NOT_REACHED)


def most_telling_first(items):
    """Orders tests so that a run that is cut short has seen each kind of fault before it sees any twice.

    Each function comes once, and those marked `first_on_a_gpu` lead. Their other cases follow, and last of all
    each case's other kernel. Within that the files take turns, and so do the kernels.
    """
    first_kernels = {}
    first_cases = {}
    places_in_file = Counter()
    keys = {}
    for item in items:
        case, kernel = _case_and_kernel(item)
        if kernel is not None:
            first_kernels.setdefault(case, _KERNELS[len(first_kernels) % len(_KERNELS)])
        is_other_kernel = kernel != first_kernels.get(case)
        is_other_case = case != first_cases.setdefault((item.path, item.originalname), case)

        tier = (is_other_kernel, is_other_case, not item.get_closest_marker("first_on_a_gpu"))
        places_in_file[tier, item.path] += 1
        keys[item] = (tier, places_in_file[tier, item.path])
    return sorted(items, key=keys.get)


def _case_and_kernel(item):
    """Returns what tells the test from others apart from its kernel, and that kernel if it has one."""
    parameters = dict(item.callspec.params) if hasattr(item, "callspec") else {}
    kernel = parameters.pop("kernel", None)
    return (item.path, item.originalname, repr(parameters)), kernel


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if time.time() > item.config.getoption("last_start"):
        pytest.skip(_OUT_OF_TIME)


# It comes first, so that it sees the report last: after pytest has applied `xfail`.
@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item, call):
    report = yield
    reason = str(call.excinfo.value) if call.excinfo else ""
    is_nothing_new = reason == _OUT_OF_TIME or (report.passed and report.when != "call")
    if is_nothing_new:
        return report

    result = _result_of(report)
    first_line, _, _ = reason.partition("\n")
    _record(item.config, item, result, first_line)
    # The jobs still run at this point, so their incidents are as the test saw them.
    if report.when == "call" and "lab" in item.funcargs:
        _keep_captures(item, result)
    return report


def _result_of(report):
    if report.passed:
        return PASSED
    if report.failed:
        return FAILED
    return DIFFERS if hasattr(report, "wasxfail") else SKIPPED


def _keep_captures(item, result):
    lab = item.funcargs["lab"]
    is_any_running = any(job.process.poll() is None for job in lab.jobs)
    if result != PASSED and is_any_running:
        # Without a capture, a hang that was missed could not be studied away from the GPU.
        lab.flightrec("collect", "--out", "flightrec-out")
    # A job that moves on renames its incident, and may do so during the copy.
    with contextlib.suppress(OSError):
        _results(item.config).add_captures(result, _name(item), lab.folder)


def _record(config, item, result, reason=""):
    seen = [value for name, value in item.user_properties if name == "seen"]
    outcome = Outcome(config.getoption("gpu_part"), _name(item), result, reason, seen)
    _results(config).add_outcome(outcome)


def _results(config):
    return Results(config.getoption("gpu_results"))


def _name(item):
    return f"{item.path.stem}::{item.name}"
