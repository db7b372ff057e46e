"""Lines about calls that did not complete: NCCL's watchdog and its reports, barriers, and the devices beneath."""

import re

from flightrec.evidence.masking import masked_start
from flightrec.evidence.records import Raised
from flightrec.readers.calls import op_named
from flightrec.readers.limits import MOST_RANKS
from flightrec.readers.logs.facts import Absence, Counters, Death, Facts, StuckWatchdog, Timeout
from flightrec.readers.logs.lines import Line, Who

KEYWORDS = (
    *("WorkNCCL", "atchdog", "NCCL work", "NCCL operations have", "dump signal", "NCCL WARN", "NVRM: Xid"),
    *("collective #", "lagging ranks", "monitoredBarrier", "Barrier timed out", "tasks that reached", "/task:"),
    *("store based barrier", "sending heartbeats"),
)

_HEADER = re.compile(
    r"\[(?:PG (?:ID )?(?P<id>\w+) ?(?:PG GUID (?P<guid>\w+))?(?:\((?P<about>[^()]{0,100})\))? )?"
    r"Rank (?P<rank>\d{1,7})\]"
)
_WORK = re.compile(
    r"WorkNCCL\((?:SeqNum=(?P<seq>\d{1,18}), )?OpType=(?P<op>\w+)"
    r"(?:, NumelIn=(?P<in>\d{1,20}), NumelOut=(?P<out>\d{1,20}))?"
    r".{0,200}?Timeout\(ms\)=(?P<ms>\d{1,12})\)(?: ran for (?P<ran>\d+))?"
)
_AT_WORK = re.compile(r"(?:at work(?: sequence id)?|Timeout at NCCL work): (?P<seq>\d{1,18})")
_COUNTERS = re.compile(
    r"ast enqueued (?:NCCL )?work: (?P<enqueued>-?\d{1,18}), last completed (?:NCCL )?work: (?P<done>-?\d{1,18})"
)
_WITH_EXCEPTION = re.compile(r"watchdog thread terminated with exception: (?:\[[^\]]*\] )?(?P<what>.+)")
_DESYNC = re.compile(
    r"\[(?P<ranks>[\d, ]+)\] (?:joined but didn't finish collective #(?P<joined>\d{1,18})"
    r"|finished collective #\d+, but didn't join collective #(?P<absent>\d{1,18})|are the lagging ranks)"
)
_MONITORED = re.compile(r"Ranks? (?P<ranks>\d[\d, ]*) failed to pass monitoredBarrier")
_STORE_BARRIER = re.compile(
    r"store based barrier on rank: (?P<rank>\d{1,7}), for key: \S+?:(?P<seq>\d{1,9}) \(world_size=(?P<size>\d{1,7}),"
    r" (?:worker_count|num_workers_joined)=(?P<arrived>\d{1,7})"
)
_BARRIER = re.compile(r"Barrier timed out\. (?:Barrier_id|Id): (?P<name>[^\s\\]{1,200}?)\.?(?:\s|\\|$)")
_REACHED = re.compile(r"tasks that reached the barrier: (?P<arrived>\d{1,7})/(?P<size>\d{1,7})")
_TASK = re.compile(r"/job:\w+/replica:\d+/task:(\d{1,7})")
_WARNING = re.compile(r"(?P<host>[\w.-]{1,100}):(?P<pid>\d{1,9}):\d+ \[\d+\].{0,200}? NCCL WARN (?P<what>.+)")
_BROKEN_DEVICE = re.compile(r"CUDA error|Cuda failure|CUDA out of memory|ECC error|illegal memory access")
_XID = re.compile(r"NVRM: Xid \([^)]*\): (?P<number>\d+),(?: pid='?(?P<pid>\d{1,9}))?")
_AFTER_A_KILL = ("43", "45")


class Collectives:
    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._barrier: Absence | None = None
        self._lists_the_lost = False

    def read(self, line: Line) -> bool:
        text = line.text
        if "Rank " in text and (header := _HEADER.search(text)) and self._watchdog(line, header):
            return True
        return self._reports(line) or self._jax(line) or self._devices(line)

    def _watchdog(self, line: Line, header: re.Match[str]) -> bool:
        text, facts = line.text, self._facts
        work, at_work, counters = _WORK.search(text), _AT_WORK.search(text), _COUNTERS.search(text)
        if "dump signal" in text and counters:
            enqueued, done = (max(0, int(counters[name])) for name in ("enqueued", "done"))
            who = line.who._replace(rank=int(header["rank"]))  # The default group's monitor prints it.
            facts.add(Counters(line, who, enqueued, done), ("counters", who))
        elif work and ("timeout" in text[: work.start()] or work["ran"] or "timed out" in text):
            timeout = self._timeout(line, header, int(work["seq"]) if work["seq"] else None)
            if not timeout.op:
                timeout.line, timeout.op, timeout.waited_s = line, op_named(work["op"]), int(work["ms"]) / 1000
                timeout.sizes = (int(work["in"]), int(work["out"])) if work["in"] else None
            timeout.durations.update([work["ran"]] if work["ran"] and len(timeout.durations) < 4 else [])
        elif at_work:
            timeout = self._timeout(line, header, int(at_work["seq"]))
            timeout.enqueued = max(timeout.enqueued, int(counters["enqueued"]) if counters else 0)
        elif "NCCL operations have failed" in text:
            self._timeout(line, header, None)
        elif (ended := _WITH_EXCEPTION.search(text)) and "Watchdog caught" not in text:
            name = "RuntimeError" if _BROKEN_DEVICE.search(text) else "torch.distributed.DistBackendError"
            facts.add(
                Death(line, line.who, exceptions=(Raised(name, masked_start(ended["what"], 500)),)), ("ended", line.who)
            )
        elif "watchdog got stuck" in text or "Heartbeat monitor timed out" in text:
            facts.remark(line)
            facts.add(StuckWatchdog(line, line.who._replace(rank=line.who.rank or int(header["rank"]))))
        else:
            return False
        if line.folded:
            facts.gaps.append(line)
        return True

    def _timeout(self, line: Line, header: re.Match[str], seq: int | None) -> Timeout:
        key = ("timeout", line.who, int(header["rank"]), seq)
        if not isinstance(timeout := self._facts.events.get(key), Timeout):
            self._facts.add(timeout := Timeout(line, line.who, int(header["rank"]), seq), key)
        if header["id"]:
            timeout.group = "0" if header["about"] == "default_pg" else header["guid"] or header["id"]
        return timeout

    def _reports(self, line: Line) -> bool:
        if "collective #" in line.text or "lagging ranks" in line.text:
            for match in _DESYNC.finditer(line.text):
                ranks = set(map(int, re.findall(r"\d{1,7}", match["ranks"])))
                seq = max(1, int(match["joined"] or match["absent"] or 2) - 1)  # It counts one ahead.
                absent, present = (set(), ranks) if match["joined"] else (ranks, set())
                self._facts.add(Absence(line, line.who, "", "0", seq, absent, present), ("desync", match[0]))
        # The numbers are the group's own, and only its rank 0 reports.
        elif "monitoredBarrier" in line.text and line.who.rank in (0, None) and (found := _MONITORED.search(line.text)):
            ranks = set(map(int, re.findall(r"\d{1,7}", found["ranks"])))
            self._facts.add(Absence(line, line.who, "monitored_barrier", "0", 1, ranks, {0}), ("monitored", found[0]))
        elif "Timed out" in line.text and (found := _STORE_BARRIER.search(line.text)):
            key, size, arrived = ("store", found["seq"]), int(found["size"]), int(found["arrived"])
            if not isinstance(known := self._facts.events.get(key), Absence):
                self._facts.add(known := Absence(line, line.who, "barrier", "0", int(found["seq"])), key)
            known.present.add(int(found["rank"]))
            known.arrived, known.size = arrived, size
            known.absent = set(range(min(size, MOST_RANKS))) - known.present if len(known.present) == arrived else set()
        return False  # These are also the messages of exceptions.

    def _jax(self, line: Line) -> bool:
        text = line.text
        if "stopped sending heartbeats" in text or (self._lists_the_lost and _TASK.fullmatch(text.strip())):
            self._lists_the_lost = True
            for task in map(int, _TASK.findall(text.rpartition("heartbeats")[2])):
                raised = Raised("a heartbeat timeout", "JAX's coordinator lost it, so it had crashed or been preempted")
                lost = Death(
                    line, Who(line.who.file, rank=task), exceptions=(raised,), certain=False, from_the_top=True
                )
                lost.steps_before = self._facts.steps_in[line.stream]
                self._facts.add(self._facts.events.get(("lost", task), lost), ("lost", task))
            return False
        if "Barrier timed out" in text and (match := _BARRIER.search(text)):
            key = ("barrier", match["name"])
            if not isinstance(known := self._facts.events.get(key), Absence):
                self._facts.add(known := Absence(line, line.who, "barrier", match["name"]), key)
            self._barrier, self._lists_the_lost = known, False
        if (barrier := self._barrier) is None or "task" not in text:
            return False
        if reached := _REACHED.search(text):
            barrier.arrived, barrier.size = int(reached["arrived"]), int(reached["size"])
        first, listing, listed = text.partition("imed out task names")
        if "first task" in first:
            barrier.present.update(map(int, _TASK.findall(first)[:1]))
        if listing or _TASK.fullmatch(text.strip()):
            barrier.absent.update(map(int, _TASK.findall(listed if listing else text)))
        return False

    def _devices(self, line: Line) -> bool:
        if "NCCL WARN" in line.text and (warning := _WARNING.search(line.text)):
            who = line.who._replace(host=warning["host"], pid=int(warning["pid"]))
            if _BROKEN_DEVICE.search(warning["what"]) and "peer" not in warning["what"]:
                raised = Raised("an NCCL error", masked_start(warning["what"], 300))
                death = Death(
                    line, who, exceptions=(raised,), certain=False, steps_before=self._facts.steps_in[line.stream]
                )
                self._facts.add(death, ("warning", who))
            else:
                self._facts.remark(line)
            return True
        if "Xid" in line.text and (xid := _XID.search(line.text)):
            self._facts.remark(line)
            # The kernel's log goes back for days, so only a pid of the job's ties a line to it.
            pids = {pid for _, pid in self._facts.homes.values()}
            if xid["pid"] and int(xid["pid"]) in pids and xid["number"] not in _AFTER_A_KILL:
                who, raised = (
                    line.who._replace(pid=int(xid["pid"])),
                    Raised(f"Xid {xid['number']}", "its GPU reported it"),
                )
                self._facts.add(Death(line, who, exceptions=(raised,)), ("xid", who))
            return True
        return False
