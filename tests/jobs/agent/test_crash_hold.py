"""The hold of a dying process changes nothing for the job, and a fault is found without it too."""

import signal

import pytest
from crash_checks import final_verdict, steps_with_fault
from harness import culprits, python


@pytest.mark.long
def test_with_no_hold_the_first_fault_is_still_named(lab):
    body = steps_with_fault("ctypes.string_at(8)")
    job = lab.run(lab.ranks(3, body), "--hold", "0")
    verdict = final_verdict(lab, job)

    assert list(culprits(verdict)) == [1]
    assert verdict["fault"]["signal"] == "SIGSEGV"


def test_daemon_threads_do_not_run_while_an_exception_is_held(lab):
    code = """
        import atexit, os, threading, time
        ticks = []
        def tick():
            while True:
                ticks.append(time.monotonic())
                time.sleep(0.001)
        def longest_gap():
            times = [*ticks, time.monotonic()]
            print(max(later - earlier for earlier, later in zip(times, times[1:])))
        threading.Thread(target=tick, daemon=True).start()
        atexit.register(longest_gap)
        while not (ticks and os.path.exists("go")):
            time.sleep(0.01)
        raise ValueError
    """
    job = lab.run(python(code), "--hold", "1")
    # With the agent stopped, the hold lasts its whole second.
    job.daemon("agent").suspend()
    job.release()

    assert job.wait() == 1
    assert float(job.stdout) > 0.9


@pytest.mark.parametrize(("number", "hold"), [(signal.SIGKILL, "3600"), (signal.SIGSTOP, "1")])
def test_without_its_agent_a_process_dies_as_it_would_have(lab, number, hold):
    code = """
        import os, time
        while not os.path.exists("go"):
            time.sleep(0.02)
        os.abort()
    """
    job = lab.run(python(code), "--hold", hold)
    job.daemon("agent").send_signal(number)
    job.release()

    assert job.wait() == 134
    assert job.processes() == []
