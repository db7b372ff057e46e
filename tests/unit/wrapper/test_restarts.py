"""A daemon that has died is started again at once, unless it keeps dying."""

from flightrec.wrapper.restarts import RestartSchedule


def schedule_after(start_times):
    schedule = RestartSchedule(now=0)
    for start_time in start_times:
        schedule.record_start(start_time)
    return schedule


def test_the_first_four_starts_are_immediate():
    assert schedule_after([0, 0, 0]).allows_start(now=0)
    assert not schedule_after([0, 0, 0, 0]).allows_start(now=0)


def test_after_that_the_delay_doubles():
    after_four = schedule_after([0, 0, 0, 0])
    after_five = schedule_after([0, 0, 0, 0, 20])

    assert not after_four.allows_start(now=16)
    assert after_four.allows_start(now=17)
    assert not after_five.allows_start(now=20 + 32)
    assert after_five.allows_start(now=20 + 33)


def test_a_daemon_that_dies_rarely_is_always_started_at_once():
    schedule = schedule_after([0, 100, 200, 300, 400, 500])

    assert schedule.allows_start(now=500)


def test_a_long_delay_is_not_taken_for_a_healthy_run():
    schedule = schedule_after([0, 0, 0, 0, 17, 50, 115])

    assert not schedule.allows_start(now=115 + 128)
