from flightrec.collector.watchdog import Watchdog


class Clock:
    def __init__(self, timeout_s):
        self.watchdog, self.now, self.position = Watchdog(timeout_s), 0.0, 0

    def step(self, times=1):
        for _ in range(times):
            self.now, self.position = self.now + 0.25, self.position + 1
            self.watchdog.observe(self.position, self.now)

    def stall(self, seconds, waiting=True):
        for _ in range(int(seconds * 4)):
            self.now += 0.25
            self.watchdog.observe(self.position, self.now)
            if waiting:
                self.watchdog.note_waiting()
        return self.watchdog.overdue


def test_it_is_overdue_only_after_the_timeout_and_a_move_starts_it_again():
    clock = Clock(5)
    clock.step()
    assert not clock.stall(5)
    clock.step()
    assert not clock.stall(5)
    assert clock.stall(0.25)


def test_time_in_which_nobody_looked_is_no_stall():
    clock = Clock(5)
    clock.step()
    clock.now += 3600

    assert not clock.stall(1)


def test_auto_is_patient_at_the_start_and_quick_afterwards():
    starting, running = Clock(None), Clock(None)
    starting.watchdog.starting = True
    starting.step()
    running.step(20)

    assert not starting.stall(50)
    assert running.stall(11)


def test_auto_learns_from_a_wait_that_ended_and_not_from_computing():
    clock = Clock(None)
    clock.step(20)
    clock.stall(100, waiting=False)
    clock.step()
    assert clock.stall(30)
    clock.step()

    assert not clock.stall(60)
    assert clock.stall(31)


def test_auto_fires_before_the_backends_own_timeout_whatever_it_has_learned():
    clock = Clock(None)
    clock.watchdog.backend_timeout_s = 20
    clock.stall(100)
    clock.step()

    assert clock.stall(13)
    assert not clock.watchdog.excuse_work()


def test_under_auto_work_is_excused_once():
    clock = Clock(None)
    clock.step()
    assert clock.stall(11)
    assert clock.watchdog.excuse_work()

    assert not clock.stall(15)
    assert clock.stall(5)
    assert not clock.watchdog.excuse_work()


def test_a_false_suspicion_is_looked_at_again_ever_more_rarely():
    clock = Clock(5)
    clock.step()
    clock.stall(6)
    clock.watchdog.postpone()

    assert not clock.stall(6)
    assert clock.stall(1)
