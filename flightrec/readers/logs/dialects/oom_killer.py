"""What the kernel, Slurm, Kubernetes and Ray say when they kill a process for want of memory."""

import re
import signal

from flightrec.readers.logs.dialects.dialect import LauncherDialect
from flightrec.readers.logs.line import Line, Who

_OUT_OF_MEMORY = re.compile(
    r"oom[-_]kill event|OOMKilled|running low on memory|Out of memory: Kill(?:ed)? process (?P<pid>\d{1,9})"
)


class OomKiller(LauncherDialect):
    keywords = ("oom-kill", "oom_kill", "Killed process", "OOMKilled", "low on memory")

    def read_report(self, line: Line) -> bool:
        killed = _OUT_OF_MEMORY.search(line.text)
        if killed is None:
            return False
        # The kernel's log also has the processes of other jobs.
        pid = int(killed["pid"] or 0)
        if pid and not self.facts.is_pid_of_a_rank(pid):
            self.facts.add_remark(line)
            return True
        who = Who(line.who.file, host=line.who.host, pid=pid)
        death = self.facts.add_exit(line, who, code=-signal.SIGKILL)
        death.out_of_memory = True
        return True
