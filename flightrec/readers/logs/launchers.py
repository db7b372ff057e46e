"""What launchers and schedulers say of the processes that they started."""

import re

from flightrec.readers.limits import MOST_RANKS
from flightrec.readers.logs.crashes import SIGNALS, signal_named
from flightrec.readers.logs.facts import Death, Ending, Facts
from flightrec.readers.logs.lines import Line, Who
from flightrec.readers.logs.start_up import clock_of, time_of
from flightrec.readers.logs.tracebacks import Tracebacks

KEYWORDS = (
    *("closing signal", "exitcode", "death signal", "srun: ", "slurmstepd", "CANCELLED AT", "Node failure on"),
    *("spawned with command", "Killing subprocess", "exits with return code", "noticed that process", "MPI_ABORT"),
    *(
        "A worker died",
        "oom-kill",
        "oom_kill",
        "Killed process",
        "OOMKilled",
        "terminated with signal",
        "low on memory",
    ),
    "terminated with exit code",
)

_MENTIONS = re.compile("|".join(map(re.escape, (*KEYWORDS, "global_rank_mapping", " : "))))
_LAUNCHER = re.compile(r"[WEI]\d{4} [\d:.]+ (\d+) ")
_DISMISSED = re.compile(r"Sending process (?P<pid>\d{1,9}) closing signal|Killing subprocess (?P<killed>\d{1,9})")
_FAILED = re.compile(
    r"failed \(exitcode: (?P<code>-?\d{1,4})\) local_rank: (?P<local>\d{1,4}) \(pid: (?P<pid>\d{1,9})\)"
)
_SUMMARY = re.compile(
    r"\bhost +: (?P<host>\S+)|\brank +: (?P<rank>\d{1,7}) \(local_rank: (?P<local>\d{1,4})\)"
    r"|\bexitcode +: (?P<code>-?\d{1,4}) \(pid: (?P<pid>\d{1,9})\)"
)
_MAPPING = re.compile(r"'(?P<host>[\w.-]+)': \[(?P<first>\d{1,7})")
_SPAWNED = re.compile(r"process (?P<pid>\d{1,9}) spawned with command")
_RETURNED = re.compile(r"exits with return code = (?P<code>-?\d{1,4})")
_SPAWN_ENDED = re.compile(
    r"process (?P<local>\d{1,4}) terminated with (?:signal (?P<name>SIG\w+)|exit code (?P<code>\d{1,3}))"
)
_TASKS = re.compile(r"srun: error: (?P<host>[\w.-]+): tasks? (?P<tasks>[\d,-]+): (?P<how>.+)")
_CANCELLED = re.compile(r"\*\*\* (?:JOB|STEP) \S+ ON \S+ CANCELLED AT \S+(?: DUE TO (?P<why>[A-Z ]+[A-Z]))?")
_NODE_FAILURE = re.compile(r"Node failure on (?P<host>[\w.,\[\]-]+)")
_OOM = re.compile(
    r"oom[-_]kill event|OOMKilled|running low on memory|Out of memory: Kill(?:ed)? process (?P<pid>\d{1,9})"
)
_MPIRUN = re.compile(
    r"process rank (?P<rank>\d{1,7}) with PID (?P<pid>\d{1,9}) on node (?P<host>\S+) exited on\s*signal (?P<n>\d{1,2})"
)
_MPI_ABORT = re.compile(r"MPI_ABORT was invoked on rank (?P<rank>\d{1,7}) in communicator MPI_COMM_WORLD")
_RAY = re.compile(r"A worker died.{0,600}?Worker IP address: (?P<host>\S+).{0,60}?Worker PID: (?P<pid>\d{1,9})")


class Launchers:
    def __init__(self, facts: Facts, tracebacks: Tracebacks) -> None:
        self._facts = facts
        self._tracebacks = tracebacks
        self._entries: dict[Who, Who] = {}  # Of torchrun's summary, so far.
        self._spawned: dict[object, int] = {}
        self._unfinished = ""
        self._failures: dict[object, tuple[int, int]] = {}  # By launcher: its last report's order, and the attempt.

    def read(self, line: Line) -> bool:
        text, self._unfinished = f"{self._unfinished} {line.text}" if self._unfinished else line.text, ""
        if not _MENTIONS.search(text[:1000]):
            return False
        known = self._torchrun(line) or self._others(line, text) or self._slurm(line)
        self._facts.known_lines += known
        return known

    @property
    def _attempt(self) -> int:
        return sum(self._facts.attempts.values())

    def _exit(self, line: Line, who: Who, code: int, name: str = "") -> Death:
        name = name or (signal_named(-code) if code < 0 else "")
        death = Death(line, who, name, None if name else code, hearsay=True)
        self._facts.add(death, ("exit", who.place, who.pid or line.order, who.task))
        return death

    def _worker(self, line: Line, pid: int) -> None:
        launcher = _LAUNCHER.search(line.text)
        if launcher and (failure := self._failures.pop((line.who.place, launcher[1]), None)):
            self._facts.fail_again(line.who.place, failure[0]) if failure[1] == self._attempt else None
        workers = self._facts.workers[line.who.place, launcher[1] if launcher else ""]
        workers.add(pid)
        self._facts.has_launcher = True
        self._facts.close(line.who.place, clock_of(line))

    def _torchrun(self, line: Line) -> bool:
        text, facts, who = line.text, self._facts, line.who
        if match := _DISMISSED.search(text):
            self._worker(line, int(match["pid"] or match["killed"]))
            facts.dismissed.update([(who.place, int(match["pid"]))] if match["pid"] else [])
        elif match := _FAILED.search(text):
            self._worker(line, int(match["pid"]))
            self._exit(line, who._replace(local=int(match["local"]), pid=int(match["pid"])), int(match["code"]))
            if launcher := _LAUNCHER.search(text):
                self._failures[who.place, launcher[1]] = line.order, self._attempt
        elif "death signal" in text:
            facts.add(Ending(line, who, "a signal", time_of(line)), ("ending", "signal"))
        elif match := _SUMMARY.search(text):
            entry = self._entries.get(who, who)
            if match["host"]:
                self._entries[who], facts.hosts[who.place] = who._replace(host=match["host"]), match["host"]
            elif match["rank"]:
                self._entries[who] = entry._replace(rank=int(match["rank"]), local=int(match["local"]))
                facts.first_ranks[who.place] = int(match["rank"]) - int(match["local"])
            else:
                entry = entry._replace(pid=int(match["pid"]))
                facts.events.pop(("exit", who.place, entry.pid, who.task), None)
                facts.has_launcher = True
                if entry.rank is not None and entry.rank < MOST_RANKS:
                    facts.homes[entry.rank] = entry.host, entry.pid
                self._exit(line, entry, int(match["code"]))
                self._failures = {key: (line.order, attempt) for key, (_, attempt) in self._failures.items()}
                self._tracebacks.attribute_next(line, entry)  # With @record, the summary has it.
        else:
            return False
        return True

    def _others(self, line: Line, text: str) -> bool:
        facts, who = self._facts, line.who
        if "global_rank_mapping" in text:
            firsts = {match["host"]: int(match["first"]) for match in _MAPPING.finditer(text)}
            if who.host in firsts or len(firsts) == 1:
                facts.first_ranks[who.place], self._spawned[who.place] = firsts.get(who.host, 0), 0
        elif (match := _SPAWNED.search(text)) and who.place in self._spawned:
            facts.homes[facts.first_ranks[who.place] + self._spawned[who.place]] = who.host, int(match["pid"])
            self._spawned[who.place] += 1
        elif match := _RETURNED.search(text):  # The command on this line is only the last that DeepSpeed started.
            self._exit(line, Who(who.file, host=who.host), int(match["code"]))
        elif match := _SPAWN_ENDED.search(text):
            facts.first_ranks.setdefault(who.place, 0)
            self._exit(line, who._replace(local=int(match["local"])), int(match["code"] or 0), match["name"] or "")
            return False  # It ends a traceback too.
        elif match := _MPIRUN.search(text):
            self._exit(line, Who(who.file, int(match["rank"]), match["host"], int(match["pid"])), -int(match["n"]))
        elif "noticed that process" in line.text:
            self._unfinished = line.text[:400]
        elif match := _MPI_ABORT.search(text):
            self._exit(line, Who(who.file, int(match["rank"])), 1)
        elif match := _RAY.search(text):  # Its list of possible causes is the same for every death.
            self._exit(line, Who(who.file, None, match["host"], int(match["pid"])), 1)
        else:
            return False
        return True

    def _slurm(self, line: Line) -> bool:
        text, facts, who = line.text, self._facts, line.who
        if match := _TASKS.search(text):
            how, first = match["how"], int(re.split("[,-]", match["tasks"])[0][:7] or 0)
            code = re.search(r"exit code (\d{1,3})", how)
            name = (
                "SIGKILL" if "Out Of Memory" in how else next((n for w, n in SIGNALS.items() if how.startswith(w)), "")
            )
            if name != "SIGTERM" and (name or code):  # Of several tasks at once, none is known to be the first.
                task = first if match["tasks"].isdecimal() else None
                death = self._exit(line, Who(who.file, task, match["host"]), int(code[1]) if code else 0, name)
                death.out_of_memory = "Out Of Memory" in how
            facts.tasks[match["host"]].add(match["tasks"])
            facts.has_size(max(map(int, re.findall(r"\d{1,7}", match["tasks"])), default=0) + 1)
        elif match := _NODE_FAILURE.search(text):
            facts.add(Ending(line, who, "NODE FAILURE", lost_node=match["host"]), ("ending", "node"))
        elif match := _CANCELLED.search(text):  # The node that it names is only the one that wrote it.
            facts.add(Ending(line, who, match["why"] or "", time_of(line)), ("ending", match["why"] or "cancelled"))
            facts.close(who.file, clock_of(line))
        elif match := _OOM.search(text):
            pid = int(match["pid"] or 0)
            if pid and pid not in {known for _, known in facts.homes.values()}:
                facts.remark(line)
            else:
                self._exit(line, Who(who.file, None, who.host, pid), -9).out_of_memory = True
        else:
            return False
        return True
