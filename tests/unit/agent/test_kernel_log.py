"""The kernel's word that it has killed a process for lack of memory."""

from flightrec.agent.processes.kernel_log import find_oom_line


def oom_record(pid, at_s):
    return b"3,900,%d,-;Memory cgroup out of memory: Killed process %d (python) total-vm:9kB\n" % (at_s * 10**6, pid)


def test_the_kernels_log_counts_only_for_that_pid_and_only_lately():
    records = [oom_record(41, at_s=100), oom_record(4120, at_s=995)]

    assert find_oom_line(records, 4120, now=1000).endswith("Killed process 4120 (python)")
    assert find_oom_line(records, 41, now=1000) == ""
