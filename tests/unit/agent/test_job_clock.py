"""The agent's estimate of its collector's clock."""

import types

import pytest

from flightrec.agent.uplink import job_clock
from flightrec.agent.uplink.job_clock import JobClock


@pytest.fixture
def local(monkeypatch):
    """This node's clock, which stands at `local.now` until a test moves it."""
    local = types.SimpleNamespace(now=100.0)
    monkeypatch.setattr(job_clock, "time", types.SimpleNamespace(monotonic=lambda: local.now, time=lambda: 0.0))
    return local


@pytest.fixture
def clock(local):
    """A job's clock that is 1,000 s ahead of the local one."""
    clock = JobClock()
    clock.synchronize(local.now + 1000, is_new_collector=True)
    return clock


def test_a_reading_that_was_slow_to_arrive_does_not_move_the_clock(local, clock):
    clock.synchronize(local.now + 997, is_new_collector=False)

    assert clock.to_local_s(1100) == 100


def test_the_clock_makes_no_step_soon_after_a_fault(local, clock):
    clock.note_fault()
    clock.synchronize(local.now + 1002, is_new_collector=False)
    assert clock.to_local_s(1100) == 100

    local.now += 6
    clock.synchronize(local.now + 1002, is_new_collector=False)
    assert clock.to_local_s(1100) == 98


def test_a_new_collector_sets_the_clock_even_after_a_fault(local, clock):
    clock.note_fault()
    clock.synchronize(local.now + 50, is_new_collector=True)

    assert clock.to_local_s(150) == 100
